from probing import run_source

# With the collector off, a reference cycle through the probe would keep a step's tensors.
SOURCE = """
import gc
gc.disable()

class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        return (q @ k.mT).softmax(-1) @ v
    @staticmethod
    def backward(ctx, incoming):
        return incoming, incoming, incoming

layer, multihead = nn.Linear(8, 8), nn.MultiheadAttention(8, 2, 0.1)
hidden = torch.ones(5, 5, dtype=torch.bool).triu(1)
state = torch.zeros(5, 5, 8)
for step in range(60):
    x = layer(torch.randn(5, 5, 8) + state)
    x = multihead(x, x, x, attn_mask=hidden)[0]
    x = (x @ x.mT).masked_fill(hidden, -1e9).softmax(-1) @ x
    x = F.scaled_dot_product_attention(x, x, Kernel.apply(x, x, x))
    if step % 2:
        x.sum().backward()
    state = (state + x.detach() @ x.detach().mT @ x.detach()).tanh()
    print(sum(type(each) is torch.Tensor for each in gc.get_objects()))
"""


def test_no_tensors_pile_up_over_the_steps(tmp_path):
    run = run_source(SOURCE, tmp_path)
    assert run.of("probe-error") == []
    assert {event["kind"] for event in run.of("call")} == {"written", "kernel", "sdpa"}
    counts = list(map(int, run.stdout.split()))
    assert max(counts[30:]) <= max(counts[:30])
