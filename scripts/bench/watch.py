"""A step's time alone, under `watch` and in anomaly mode: `watch.py DEVICE MODEL...`.

The three train in turns, a few steps at a time, so that the machine's moods reach all alike.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
PROBE = HERE.parents[1] / "extension" / "probe"
WARM_UP_STEPS = 6
ROUNDS = int(os.environ.get("ATTNSCOPE_ROUNDS", "100"))
SECONDS_A_TURN = 0.25


class Worker:
    def __init__(self, arguments: list[str], **environment: str) -> None:
        command = [sys.executable, str(HERE / "watch_worker.py"), *arguments]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **environment}
        )

    def seconds_per_step(self, steps: int) -> float:
        assert self._process.stdin and self._process.stdout
        print(steps, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def finish(self) -> list[str]:
        """A digest of its weights, and its peak of GPU memory."""
        return self._process.communicate()[0].split()


def compare(model: str, device: str, capture: str) -> str:
    paths = os.pathsep.join(filter(None, [str(PROBE), os.environ.get("PYTHONPATH")]))
    probed = {"PYTHONPATH": paths, "ATTNSCOPE_CAPTURE": capture, "ATTNSCOPE_WATCH": "1"}
    arguments = [model, device]
    workers = [Worker(arguments), Worker(arguments, **probed), Worker([*arguments, "anomaly"])]
    for worker in workers:
        worker.seconds_per_step(WARM_UP_STEPS)
    alone = [worker.seconds_per_step(2) for worker in workers][0]
    steps = max(1, round(SECONDS_A_TURN / alone))
    times: list[list[float]] = [[], [], []]
    for turn in range(ROUNDS):
        for at in (turn % 3, (turn + 1) % 3, (turn + 2) % 3):
            times[at].append(workers[at].seconds_per_step(steps))
    (digest, peak), (watched_digest, watched_peak), (other, _) = map(Worker.finish, workers)
    if '"probe-error"' in "".join(f.read_text() for f in Path(capture).glob("*/*/events.jsonl")):
        raise RuntimeError("the probe failed, so its time means nothing")

    def ratio(at: int) -> str:
        ratios = sorted(a / b for a, b in zip(times[at], times[0]))
        # The median lies between these two 19 times in 20.
        outside = max(0, int(ROUNDS / 2 - 0.98 * ROUNDS**0.5))
        bounds = f"{ratios[outside]:.2f} to {ratios[-1 - outside]:.2f}"
        return f"{statistics.median(ratios):.3f} ({bounds})"

    # Some GPU kernels add in a different order each time, which the third run shows.
    weights = "differ" if digest == other else "differ, as they do between two runs without it"
    memory = f", GPU memory {int(watched_peak) / int(peak):.2f}" if int(peak) else ""
    return (
        f"{model} on {device}: {1000 * statistics.median(times[0]):.1f} ms a step; "
        f"watch {ratio(1)}{memory}; anomaly mode {ratio(2)}; "
        f"weights {'identical' if digest == watched_digest else weights}"
    )


for name in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as folder:
        print(compare(name, sys.argv[1], folder), flush=True)
