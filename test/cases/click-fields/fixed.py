import torch
from torch import nn

torch.manual_seed(20)
FIELDS, EMB, HEADS = 10, 24, 3


class Interaction(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(200, EMB)
        self.W_q, self.W_k, self.W_v = (nn.Linear(EMB, EMB, bias=False) for _ in range(3))
        self.softmax = nn.Softmax(dim=2)
        self.fc = nn.Linear(FIELDS * EMB, 1)

    def forward(self, ids):
        e = self.table(ids)
        n, d = e.size(0), EMB // HEADS
        q, k, v = (w(e).view(n, FIELDS, HEADS, d).transpose(1, 2).flatten(0, 1) for w in (self.W_q, self.W_k, self.W_v))
        weights = self.softmax(torch.bmm(q, k.transpose(1, 2)) / d ** 0.5)
        mixed = torch.bmm(weights, v).view(n, HEADS, FIELDS, d).transpose(1, 2).flatten(2)
        return self.fc((e + mixed).relu().flatten(1)).view(-1)


model = Interaction()
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.02)
for step in range(8):
    ids = torch.randint(0, 20, (16, FIELDS)) + torch.arange(FIELDS) * 20
    clicked = ((ids[:, 0] + ids[:, 3]) % 2).float()
    loss = nn.functional.binary_cross_entropy_with_logits(model(ids), clicked)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"logloss: {loss.item():.5f}")
