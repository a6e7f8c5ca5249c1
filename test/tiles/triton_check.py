"""Whether Triton accepts a kernel. Some rules on tiles and options are enforced only there."""

import json
import os
import signal

import triton
from triton.compiler.compiler import make_backend

import kernel_source


class _Accepted(BaseException):
    pass


def _stop(module, metadata):
    raise _Accepted


def _compile(src, target, options, stop_before):
    backend = type(make_backend(target))
    add_stages = backend.add_stages

    def add_until_stop(self, stages, *args):
        add_stages(self, stages, *args)
        stages[stop_before] = _stop

    backend.add_stages = add_until_stop
    try:
        triton.compile(src, target=target, options=options)
    except _Accepted:
        return None
    except Exception as error:
        while error.__cause__:
            error = error.__cause__
        return f"{type(error).__name__}: {str(error).strip().splitlines()[-1:]}"[:240]


def failure_of(source, stop_before):
    """None, or the error. `stop_before` names a stage, such as llir. A fork survives a crash."""
    arguments = kernel_source.compile_arguments(source)
    _warm_up()
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.alarm(120)
            os.write(writer, json.dumps(_compile(*arguments, stop_before)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        text = pipe.read()
    _, status = os.waitpid(child, 0)
    return json.loads(text) if text else f"Crash: {signal.Signals(os.WTERMSIG(status)).name}"


def _warm_up():
    """Triton hashes its own library once a process, which takes longer than the check."""
    for module in (triton.compiler.compiler, triton.runtime.cache):
        if hasattr(module, "triton_key"):
            module.triton_key()
