"""Puts calls to a real library: `ask.py torch|xformers cpu|cuda`, with JSON in and out.

An answer has two letters for each backend, for inference and for training, and then the position of
the backend that is picked: t takes, r refuses, f fails after being chosen, c is chosen but was not
run, - is no answer or no pick, and ? is a pick that could not be asked.
"""

import importlib
import json
import logging
import multiprocessing
import os
import sys
import warnings

import torch
import torch.nn.attention.bias  # Slow to load, so loaded once for all forks.

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
torch.set_num_threads(1)
library_name, device = sys.argv[1:]


def answer_all(questions):
    # Not imported sooner, since xformers looks at the GPU as it loads.
    library = importlib.import_module(f"ask_{library_name}")
    answers = []
    for question in questions:
        call = question["call"]
        # Not torch.use_deterministic_algorithms, which takes seconds to import the compiler.
        torch._C._set_deterministic_algorithms(bool(call.get("deterministic")))
        answers.append(library.answer(call, device, question["capability"]))
    return {"version": library.VERSION, "answers": answers}


def answer_on_mock(questions):
    os.environ["MOCK_CAPABILITY"] = str(questions[0]["capability"])
    return answer_all(questions)


def answer_by_gpu(questions):
    """A process learns its GPU once, so each GPU gets a fork that has not yet looked."""
    gpus = sorted({question["capability"] for question in questions})
    groups = [[each for each in questions if each["capability"] == gpu] for gpu in gpus]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        parts = pool.map(answer_on_mock, groups, chunksize=1)
    by_gpu = {gpu: iter(part["answers"]) for gpu, part in zip(gpus, parts)}
    return {**parts[0], "answers": [next(by_gpu[each["capability"]]) for each in questions]}


json.dump((answer_by_gpu if device == "cuda" else answer_all)(json.load(sys.stdin)), sys.stdout)
