"""Runs test/probe/scenarios.py on CUDA. Prints a digest of each one's results, or its error."""

import hashlib
import json

import torch

import scenarios

digests = {}
for name, scenario in scenarios.SCENARIOS.items():
    torch.manual_seed(1)
    try:
        tensors = [*scenario(), torch.get_rng_state(), torch.cuda.get_rng_state()]
        digests[name] = hashlib.sha256(repr([t.tolist() for t in tensors]).encode()).hexdigest()
    except Exception as error:
        digests[name] = f"raised {type(error).__name__}: {str(error)[:100]}"
print("digests", json.dumps(digests))
