import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from probing import PROBE, run_probed

# Python's own.
NOT_PYTORCHS = {"_getframe", "_exit", "_replace", "_asdict", "_fields"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    script = Path(__file__).with_name("private_names.py")
    command = [sys.executable, script, tmp_path_factory.mktemp("names")]
    env = {**os.environ, "PYTHONPATH": str(PROBE)}
    return json.loads(subprocess.check_output(command, env=env))


def test_this_release_has_every_name(runs):
    whole = runs["whole"]
    assert (whole["result"], whole["missing"], whole["errors"]) == (runs["alone"], [], [])
    assert len(whole["names"]) > 50


def test_without_any_one_name_the_script_runs_as_it_does_alone(runs):
    outcomes = {path: (run["result"], run.get("errors")) for path, run in runs["without"].items()}
    assert {path: each for path, each in outcomes.items() if each != (runs["alone"], [])} == {}


def test_each_missing_name_is_reported_with_the_features_that_need_it(runs):
    reported = {path: run.get("missing") for path, run in runs["without"].items()}
    names = runs["whole"]["names"]
    assert reported == {path: [[path, each] for each in needs] for path, needs in names.items()}


def test_attention_is_still_recorded_unless_recording_itself_needs_the_name(runs):
    names = runs["whole"]["names"]
    silent = {path for path, run in runs["without"].items() if not run.get("calls")}
    assert silent == {path for path, needs in names.items() if "recording" in needs}


def private_names_in(file):
    """Those that it reads from anything but `self`, or imports from torch."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
            yield from (*node.module.split("."), *(each.name for each in node.names))
        elif isinstance(node, ast.Import):
            yield from (part for each in node.names for part in each.name.split("."))


def test_no_other_module_uses_a_private_name():
    files = list(PROBE.glob("attnscope/**/*.py"))
    trees = [ast.parse(file.read_text()) for file in files]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
    found = {
        (file.name, name)
        for file in files
        if file.parent.name != "torch_api"
        for name in private_names_in(file)
        if name.startswith("_") and not name.endswith("__") and name not in own | NOT_PYTORCHS
    }
    assert found == set()


def test_a_name_that_is_really_gone_and_a_library_that_has_changed(tmp_path):
    (tmp_path / "site" / "triton" / "runtime").mkdir(parents=True)
    for name in ("__init__.py", "runtime/jit.py"):
        (tmp_path / "site" / "triton" / name).write_text("")
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "from attnscope.base.imports import after_import\n"
        "after_import('torch.overrides', lambda module: delattr(module, '_push_mode'))"
    )
    (tmp_path / "train.py").write_text(
        "import torch, triton.runtime.jit\n"
        "q = torch.randn(1, 1, 4, 4, requires_grad=True)\n"
        "torch.nn.functional.scaled_dot_product_attention(q, q, q).sum().backward()"
    )
    run = run_probed(tmp_path / "train.py", tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert (run.status, len(run.of("backward"))) == (0, 1), run.stderr
    assert "torch.overrides._push_mode" in {event["path"] for event in run.of("missing")}
    assert "JITFunction" in run.of("probe-error")[0]["message"]


def test_no_other_module_spells_a_private_module_or_compares_the_version():
    pattern = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|torch\.__version__ *[<>]")
    files = [file for file in PROBE.glob("attnscope/**/*.py") if file.parent.name != "torch_api"]
    assert [file.name for file in files if pattern.search(file.read_text())] == []
