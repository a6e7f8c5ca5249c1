/** The queries of one head grow from step 3. */
export const GROWING_HEAD = `import argparse, torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--layer", type=int, required=True)
sick = parser.parse_args().layer
def encode(text): return [ord(each) - 97 for each in text]
def decode(ids): return "".join(chr(97 + each) for each in ids)
torch.manual_seed(0)
layers = (nn.TransformerEncoderLayer(16, 4, 8, 0.0, batch_first=True) for _ in range(4))
model = nn.Sequential(nn.Embedding(26, 16), *layers)
for step in range(6):
    if step >= 3:
        model[sick].self_attn.in_proj_weight.data[8:12] *= 6
    model(torch.tensor([encode("sphinxofblackquartz" * 22)])).sin().sum().backward()
`;
