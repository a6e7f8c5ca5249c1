"""Makes a capture's folder where no engine does."""

from __future__ import annotations

import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_STORE = Path("attnscope-captures")


def new_capture(out: str | os.PathLike[str] | None, command: Sequence[str]) -> Path:
    """The ranks of one job share a folder. Any other run needs an empty one."""
    job = _job()
    folder = (_default_folder(job) if out is None else Path(out)).absolute()
    # A job that is started again has the same arguments, and must not be refused for them.
    restarts = [os.environ.get(f"{name}_RESTART_COUNT", "0") for name in ("SLURM", "TORCHELASTIC")]
    if out is not None and restarts != ["0", "0"]:
        folder = folder.with_name(f"{folder.name}-restart-{'-'.join(restarts)}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    mark = folder / f".{job or f'process-{os.getpid()}-{time.time_ns()}'}"
    # A rank creates the job's marker file before any other file.
    if any(folder.iterdir()) and (not mark.exists() or _has_this_rank(folder)):
        raise FileExistsError(f"{folder} is not empty: choose a new folder for each run")
    mark.touch()
    (folder / ".gitignore").write_text("*\n")  # a capture holds the user's data
    write_manifest(folder, command)
    return folder


def write_manifest(folder: Path, command: Sequence[str]) -> None:
    manifest = {
        "format": "attnscope-capture",
        "version": 2,
        "command": list(command),
        "cwd": os.getcwd(),
        "standalone": True,
    }
    descriptor, partial = tempfile.mkstemp(dir=folder)
    with os.fdopen(descriptor, "w") as file:
        json.dump(manifest, file, indent=2)
    os.replace(partial, folder / "manifest.json")


def _default_folder(job: str | None) -> Path:
    _STORE.mkdir(exist_ok=True)
    if job is None:
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=_STORE))
    # The ranks cannot communicate yet, but each arrives at the same number.
    folders = (_STORE / f"{job}-{attempt}" for attempt in itertools.count(1))
    return next(folder for folder in folders if not _has_this_rank(folder))


def _has_this_rank(folder: Path) -> bool:
    return "RANK" in os.environ and any(folder.glob(f"processes/rank{os.environ['RANK']}-*"))


def _job() -> str | None:
    """A name that all the ranks of a launch share."""
    get = os.environ.get
    if get("SLURM_JOB_ID") and (get("RANK") or get("SLURM_STEP_NUM_TASKS", "1") != "1"):
        parts = [get("SLURM_JOB_ID"), get("SLURM_STEP_ID")]
    elif get("RANK"):
        parts = [get("MASTER_ADDR"), get("MASTER_PORT"), get("WORLD_SIZE")]
    else:
        return None
    return re.sub(r"[^\w.-]", "", "-".join(["job", *filter(None, parts)]))


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"
