"""Asks PyTorch about calls as test/backends/ask.py does, but on a real GPU.

A backend is run only where the table says that it takes the call, since a kernel that is given
something else may fault. `raised` has the error of each run that failed.
"""

import json
import logging
import sys
import warnings
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "backends"))
import ask_torch

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
ask_torch.NOT_RUN["cuda"] = list(ask_torch.BACKENDS)


def run(call, name, learned):
    out = ask_torch.Attempt(call, "cuda", learned).run(name)
    if out.requires_grad:
        out.backward(out.detach().clone())
    torch.cuda.synchronize()


answers, raised = [], []
for question in json.load(sys.stdin):
    call = question["call"]
    torch._C._set_deterministic_algorithms(bool(call.get("deterministic")))
    letters = list(ask_torch.answer(call, "cuda", question["capability"]))
    runs = [(name, each) for name in ask_torch.BACKENDS for each in ask_torch.passes_of(call)]
    for at, (name, learned) in enumerate(runs):
        if letters[at] == "c" and question["takes"][at]:
            try:
                run(call, name, learned)
                letters[at] = "t"
            except Exception as error:
                letters[at] = "f"
                raised.append({"backend": name, "error": str(error)[:300], "call": call})
    try:
        torch.cuda.synchronize()
    except RuntimeError:  # a fault spoils every later call
        break
    answers.append("".join(letters))
json.dump({"version": ask_torch.VERSION, "answers": answers, "raised": raised}, sys.stdout)
