"""Runs test/probe/scenarios.py on CUDA. Prints a digest of each one's results, or how it failed.

Each gets a fork, since on CUDA one of them crashes PyTorch itself.
"""

import hashlib
import json
import os

import torch

import scenarios


def outcome_of(scenario):
    torch.manual_seed(1)
    try:
        tensors = [*scenario(), torch.get_rng_state(), torch.cuda.get_rng_state()]
        return hashlib.sha256(repr([t.tolist() for t in tensors]).encode()).hexdigest()
    except Exception as error:
        return f"raised {type(error).__name__}: {str(error)[:100]}"


digests = {}
for name, scenario in scenarios.SCENARIOS.items():
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.write(writing, outcome_of(scenario).encode())
        os._exit(0)
    os.close(writing)
    status = os.waitpid(pid, 0)[1]
    digests[name] = os.read(reading, 1000).decode() or f"raised signal {status & 127}"
print("digests", json.dumps(digests))
