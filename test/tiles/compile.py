"""How much shared memory Triton gives FlexAttention's kernels, without a GPU. JSON lines.

It runs as lower.py does. A line in is one of lower.py's calls with `kernels`, a list of
`{direction, tiles?, isFull?, irFile?}`. Without `tiles` a kernel keeps the release's default.
A line out has `triton` and `kernels`. Each has `tiles`, `bytes`, `columns` of tensor memory and
`registers`, or a `failure`: "crash", "timeout" or the error. A failed lowering has no `tiles`.
"""

import gc
import json
import logging
import os
import signal
import sys
import tempfile
import warnings

import lower

PATIENCE_SECONDS = 60


def in_child(work):
    """Some kernels crash the compiler, and the process with it."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        signal.alarm(PATIENCE_SECONDS)
        gc.disable()  # A collection would copy every page of the parent.
        try:
            result = work()
        except Exception as error:
            result = {"failure": f"{type(error).__name__}: {str(error)[-300:]}"}
        os.write(writer, json.dumps(result).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        text = pipe.read()
    _, status = os.waitpid(child, 0)
    if text:
        return json.loads(text)
    return {"failure": "timeout" if os.WTERMSIG(status) == signal.SIGALRM else "crash"}


def compile_one(lowered, kernel):
    import compile_kernel

    if lowered.get("kernel", "").endswith("decoding") or "error" in lowered:
        return {"failure": lowered.get("error", "decoding")}
    default = lowered["candidates"][0]
    tiles = kernel.get("tiles", default["tiles"])
    source = compile_kernel.with_tiles(default["source"], tiles)

    def work():
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TRITON_CACHE_DIR"] = cache
            return compile_kernel.measure(source, kernel.get("isFull"), kernel.get("irFile"))

    return {"tiles": tiles, **in_child(work)}


def hash_triton_once():
    """Every compile hashes Triton's library, and a child would forget the result."""
    import triton

    (getattr(triton.runtime.cache, "triton_key", None) or triton.compiler.compiler.triton_key)()


def results(calls):
    for call, answer in zip(calls, lower.answers(calls)):
        hash_triton_once()
        kernels = [compile_one(answer[each["direction"]], each) for each in call["kernels"]]
        yield {"triton": answer["triton"], "kernels": kernels}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        for each in results([json.loads(line) for line in sys.stdin if line.strip()]):
            print(json.dumps(each), flush=True)
