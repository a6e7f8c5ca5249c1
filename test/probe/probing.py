"""Runs scripts under the real probe, and reads what it wrote."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file

PROBE = Path(__file__).parents[2] / "extension" / "probe"
_SERVERS = TemporaryDirectory()
_CLIENT = Path(__file__).parents[1] / "support" / "forking" / "client.py"
# On Linux a fork spares a script the import of torch.
_FORKING = ["-I", "-S", _CLIENT, _SERVERS.name, str(os.getpid())] if sys.platform == "linux" else []


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path
    events: list

    def of(self, name):
        return [event for event in self.events if event["event"] == name]

    def stored(self, call):
        """A call's tensors, rebuilt with the strides that they had."""
        own = [e for e in self.events if e.get("call") == call] + [self.of("call")[call]]
        facts = {
            r: t
            for e in own
            if e["event"] not in ("stored", "layout")
            for r, t in e.get("tensors", {}).items()
        }
        tensors = {}
        for event in (e for e in own if e["event"] == "stored"):
            storages = load_file(self.folder / event["file"])
            for role, entry in event["tensors"].items():
                layout = facts[role]
                offset = layout["storageOffset"] - entry["start"]
                storage = storages[entry["key"]].clone()
                tensors[role] = storage.as_strided(layout["shape"], layout["strides"], offset)
        return tensors


def run_probed(script, folder, options=(), **env):
    capture = folder / "capture"
    paths = os.pathsep.join(filter(None, [str(PROBE), env.pop("PYTHONPATH", None)]))
    env = {**os.environ, "PYTHONPATH": paths, "ATTNSCOPE_CAPTURE": str(capture), **env}
    process = subprocess.Popen(
        [sys.executable, *options, script], cwd=folder, env=env, text=True, stdout=-1, stderr=-1
    )
    stdout, stderr = process.communicate()
    own = min((capture / "processes").iterdir(), key=lambda each: int(each.name))
    events = [json.loads(line) for line in (own / "events.jsonl").read_text().splitlines()]
    return Run(process.returncode, stdout, stderr, own, events)


PRELUDE = "import torch, torch.nn.functional as F; from torch import nn; torch.manual_seed(0)"


def run_source(source, folder, **env):
    """The source starts with a newline, so its first statement is on line 2."""
    script = folder / "train.py"
    script.write_text(PRELUDE + source)
    return run_probed(script, folder, _FORKING, **env)
