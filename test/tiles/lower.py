"""What Inductor would compile for flex_attention calls, without a GPU. JSON lines in and out.

It needs a CUDA build of PyTorch with its Triton, and test/backends/mock_cuda.c preloaded.

A line in is a TileCall with a `target`. All targets of one run are NVIDIA's, or all are AMD's.
It may also hold `batch`, `heads`, `kvHeads`, `backward: false` for inference, `source: false` to
skip code generation, `isDynamic: "lengths"` to keep batch and heads static, and on a captured
tensor `role: "score"` or `"mask"`. With `checkUntil: "llir"`, Triton compiles the candidates up
to that stage, and each gets a `failure`. With `defaultsOnly: true`, default_tiles.py answers.

A line out has `torch`, `triton`, `forward` and `backward`. A direction is `{error, message}` or
`{kernel, candidates}`. A candidate has `tiles` and `defines`, and what kernel_source.describe adds.
"""

import json
import logging
import os
import sys
import tempfile
import warnings


def answers(calls):
    # A cached graph would skip the lowering, and workers would not have the mock.
    os.environ.update(
        TORCHINDUCTOR_FX_GRAPH_CACHE="0",
        TORCHINDUCTOR_AUTOGRAD_CACHE="0",
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )
    import torch
    import triton

    import mock_gpu

    torch.set_num_threads(1)
    for index, call in enumerate(calls):
        if index == 0:
            mock_gpu.install(call["target"])
            import default_tiles
            import lowering
        mock_gpu.switch_to(call["target"])
        versions = {"torch": str(torch.__version__), "triton": triton.__version__}
        ask = default_tiles.defaults_of if call.get("defaultsOnly") else lowering.lower
        yield {**versions, **ask(call)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache
        for answer in answers(json.loads(line) for line in sys.stdin if line.strip()):
            print(json.dumps(answer, default=str), flush=True)
