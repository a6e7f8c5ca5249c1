"""Runs the release's own front end and lowering on a call, and stops short of Triton."""

import contextlib
import functools
import re
from unittest import mock

import torch
from torch._inductor import compile_fx as fx
from torch._inductor import config, select_algorithm
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.graph import GraphLowering
from torch.nn.attention.flex_attention import flex_attention

import flex_call
import kernel_source
import triton_check

SIDES = {
    "forward": ["BLOCK_M", "BLOCK_N"],
    "backward": ["BLOCK_M1", "BLOCK_N1", "BLOCK_M2", "BLOCK_N2"],
}
RETURNS_CHOICE = torch.__version__ >= (2, 12)


class _Lowered(BaseException):
    """Not an Exception, which Inductor would wrap."""


def error_of(error):
    """The innermost cause. Dynamo and Inductor each wrap it."""
    while inner := getattr(error, "inner_exception", None) or (
        type(error).__name__ == "LoweringException" and (error.__cause__ or error.__context__)
    ):
        error = inner
    return {"error": type(error).__name__, "message": str(error)[:600]}


def candidate_of(choice, direction):
    with open(choice.bmreq.module_path) as file:
        source = file.read()
    defines = dict(re.findall(r"^ +(\w+) : tl\.constexpr = (.*)$", source, re.MULTILINE))
    tiles = {side: literal(defines[side]) for side in SIDES[direction]}
    tiles.update(num_stages=choice.bmreq.num_stages, num_warps=choice.bmreq.num_warps)
    return {"tiles": tiles, "defines": defines, "source": source}


def literal(text):
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def stand_in(graph):
    """Gives empty outputs of the right shapes, so that backward is reached."""

    def hint(size):
        return size.node.hint if isinstance(size, torch.SymInt) else size

    def empty(node):
        value = node.meta["val"] if isinstance(node, torch.fx.Node) else node
        if not isinstance(value, torch.Tensor):
            return hint(value)
        shape, strides = (list(map(hint, each)) for each in (value.shape, value.stride()))
        return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)

    (output,) = graph.graph.find_nodes(op="output")
    outputs = list(output.args[0])

    def run(inputs):
        return [empty(each) for each in outputs]

    run._boxed_call = True
    return run


def lower_graph(graph, inputs, settings, direction, wants_code):
    """Returns the candidates that reach the autotuner. The first goes on to code generation."""
    answer = {}
    select = select_algorithm.AlgorithmSelectorCache.__call__
    define = TritonScheduling.define_kernel

    def take_first(self, name, choices, *args, **kwargs):
        if not choices:
            return select(self, name, choices, *args, **kwargs)
        answer.update(kernel=name, candidates=[candidate_of(each, direction) for each in choices])
        node = choices[0].output_node()
        return (node, choices[0]) if RETURNS_CHOICE else node

    def keep_template(self, source, *args, **kwargs):
        name = define(self, source, *args, **kwargs)
        if "@triton_heuristics.template" in source:
            final = re.sub(r"Placeholder\.(KERNEL|DESCRIPTIVE)_NAME", name, source)
            answer["candidates"][0]["source"] = final.replace("#pragma CMT", "#")
        return name

    def stop(lowering):
        if wants_code:
            lowering.codegen()
        raise _Lowered

    with contextlib.ExitStack() as stack:
        for owner, name, replacement in [
            (select_algorithm.AlgorithmSelectorCache, "__call__", take_first),
            (TritonScheduling, "define_kernel", keep_template),
            (GraphLowering, "compile_to_module", stop),
        ]:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        try:
            fx.compile_fx_inner(graph, inputs, **settings)
        except _Lowered:
            return answer
        except Exception as error:
            return error_of(error)
    raise AssertionError("Inductor finished without lowering the graph.")


def check(candidates, direction, stage):
    """One compile stands for all candidates with the same sides."""
    failures = {}
    for candidate in candidates:
        sides = tuple(candidate["tiles"][side] for side in SIDES[direction])
        if sides not in failures:
            failures[sides] = triton_check.failure_of(candidate["source"], stage)
        candidate["failure"] = failures[sides]


def lower(call):
    """Returns, by direction, the error or the kernel's name and candidates."""
    answers = {}
    wants_source = call.get("source", True)

    def inner_compile(graph, inputs, **settings):
        direction = "backward" if settings.get("is_backward") else "forward"
        run = stand_in(graph)
        answers[direction] = lower_graph(graph, inputs, settings, direction, wants_source)
        return run

    torch._dynamo.reset()
    torch.set_float32_matmul_precision("high" if call.get("tf32") else "highest")
    backend = functools.partial(fx.compile_fx, inner_compile=inner_compile)
    is_dynamic = {"lengths": None}.get(call.get("isDynamic"), bool(call.get("isDynamic")))
    compiled = torch.compile(flex_attention, backend=backend, dynamic=is_dynamic, fullgraph=True)
    arguments, inputs = flex_call.build(call)
    directions = ["forward", "backward"] if inputs[0].requires_grad else ["forward"]
    with config.patch(max_autotune=bool(call.get("maxAutotune"))):
        try:
            output = compiled(*inputs, **arguments)
            if output.requires_grad:
                torch.autograd.grad(output, inputs, torch.empty_like(output))
        except Exception as error:
            for direction in directions:
                answers.setdefault(direction, {**error_of(error), "stage": "front end"})
    for direction, answer in answers.items():
        if call.get("checkUntil"):
            check(answer.get("candidates", []), direction, call["checkUntil"])
        for candidate in answer.get("candidates", []):
            source = candidate.pop("source")
            if wants_source:
                candidate.update(kernel_source.describe(source))
    return answers
