"""Asks the release's selection functions for its default tiles: thousands in a second."""

import dataclasses
import types

import sympy
import torch
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.virtualized import V

from flex_call import DTYPES


def _from_functions(call, dtype):
    from torch._inductor.kernel import flex_attention as flex

    size = [sympy.Integer(each) for each in (1, 1, call["queries"], call["qkDim"])]
    query = types.SimpleNamespace(get_dtype=lambda: dtype, get_size=lambda: size)
    configs = flex._get_default_config_fwd(query), flex._get_default_config_bwd(query)
    return [(m, n, stages, warps) for m, n, warps, stages in configs]


def _from_heuristics(call, dtype):
    length = [sympy.Integer(call["queries"])] if torch.__version__ >= (2, 14) else []
    rest = ["cuda", call["vDim"]] if torch.__version__ >= (2, 16) else ["cuda"]
    (forward,) = V.choices.get_flex_attention_fwd_configs(call["qkDim"], *length, dtype, *rest)
    (backward,) = V.choices.get_flex_attention_bwd_configs(call["qkDim"], dtype, *rest)
    return [
        [value for name, value in dataclasses.asdict(each).items() if name[:4] in ("bloc", "num_")]
        for each in (forward, backward)
    ]


def defaults_of(call):
    """By direction: the sides, the stages and the warps."""
    ask = _from_heuristics if torch.__version__ >= (2, 8) else _from_functions
    with V.set_graph_handler(types.SimpleNamespace(sizevars=SizeVarAllocator())):
        forward, backward = ask(call, DTYPES[call["dtype"]])
    if len(backward) == 4:
        streamed, held, *launch = backward
        backward = [streamed, held, held, streamed, *launch]
    return {"forward": list(forward), "backward": list(backward)}
