"""Reads heads as JSON on standard input, and prints PyTorch's float64 results for them."""

import json
import sys

import torch

results = []
for head in json.load(sys.stdin):

    def matrix(name, rows, head=head):
        return torch.tensor(head[name], dtype=torch.float64).view(rows, -1)

    queries, keys = head["queries"], head["keys"]
    q, k, v = (matrix(*pair).requires_grad_() for pair in zip("qkv", (queries, keys, keys)))
    bias = torch.zeros(queries, keys, dtype=torch.float64)
    if "bias" in head:
        values = [-torch.inf if value is None else value for value in head["bias"]["values"]]
        bias = bias + torch.tensor(values, dtype=torch.float64).view(-1, keys)
    if head["causal"]:
        bias = bias.masked_fill(~torch.ones(queries, keys, dtype=torch.bool).tril(), -torch.inf)
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=head["scale"])
    out.backward(matrix("gradOut", queries))
    named = {"out": out, "dq": q.grad, "dk": k.grad, "dv": v.grad}
    results.append({name: tensor.flatten().tolist() for name, tensor in named.items()})
json.dump(results, sys.stdout)
