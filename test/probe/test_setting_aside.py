"""A check leaves every file as it was, and its script cannot tell."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from probing import PROBE

WRITERS = Path(__file__).with_name("writers")


def contents(folder):
    def describe(path):
        status = path.lstat()
        data = path.read_bytes() if path.is_file() else None
        return data, status.st_mode, status.st_mtime_ns

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("trained")
    return folder


def start(project, *arguments, **env):
    (temporary := project.parent / "tmp").mkdir(exist_ok=True)
    paths = os.pathsep.join(filter(None, [str(PROBE), os.environ.get("PYTHONPATH")]))
    settings = {
        "PYTHONPATH": paths,
        "ATTNSCOPE_CAPTURE": str(project.parent / "capture"),
        "TMPDIR": str(temporary),
        "XDG_CACHE_HOME": str(project.parent / "cache"),
    }
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=project,
        env={**os.environ, **settings, **env},
        text=True,
        stdin=-1,
        stdout=-1,
        stderr=-1,
    )


def output_of(project, *arguments, **env):
    process = start(project, *arguments, **env)
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout


def journal_of(project, kind):
    lines = (project.parent / "capture" / "set-aside.jsonl").read_text().splitlines()
    return [entry[kind] for entry in map(json.loads, lines) if kind in entry]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ATTNSCOPE_SEEDS", 6))))
def test_random_changes_look_as_real_ones_do(tmp_path, seed):
    project = make(tmp_path / "checked" / "project", "a/a/a", "a/b", "b/c/a", "b/c/b", "c")
    (project / "a" / "c").symlink_to("b")
    twin = shutil.copytree(project, tmp_path / "plain" / "project", symlinks=True)
    before, script = contents(project), WRITERS / "random_changes.py"
    seen = output_of(project, script, seed).splitlines()
    assert seen == output_of(twin, script, seed, ATTNSCOPE_CAPTURE="").splitlines()
    assert contents(project) == before != contents(twin)


def test_savers_change_nothing_and_read_back(tmp_path):
    names = "model.pt modèle.pt renamed.pt model.safetensors array.npy raw.bin traced.pt old.pt"
    project = make(tmp_path / "project", *names.split(), "train.log", "out/checkpoint-1/weights.pt")
    with sqlite3.connect(project / "runs.db") as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    before = contents(project)
    assert "read back" in output_of(project, WRITERS / "savers.py")
    assert contents(project) == before
    assert not list((tmp_path / "capture").rglob("*.pt"))


def test_a_kill_in_a_save_beside_a_real_job(tmp_path):
    project = make(tmp_path / "project", "model.pt", "out/step-1.pt")
    source = """
import os
os.remove("out/step-1.pt")
file = open("model.pt", "w"); file.write("half"); file.flush()
print(flush=True); input()
print(os.listdir("out"), open("model.pt").read(), flush=True); input()
"""
    with start(project, "-c", source) as process:
        process.stdout.readline()
        assert (project / "model.pt").read_text() == "trained"
        (project / "model.pt").write_text("by the real job")
        before = contents(make(project, "out/step-2.pt"))
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "['step-2.pt'] half\n"
        process.send_signal(signal.SIGKILL)
    assert contents(project) == before
    assert journal_of(project, "written") == [str(project / "model.pt")]


def test_caches_and_temporary_files_go_through_but_no_project_does(tmp_path):
    cache = tmp_path / ".cache"
    project = make(cache / "work" / "chat", "model.pt")
    kept = [cache / "work" / "chat" / "model.pt", cache / "work" / "tmp" / "data.pt"]
    make(tmp_path, ".cache/huggingface/old", ".cache/work/tmp/data.pt", "torch/runs/model.pt")
    kept.append(tmp_path / "torch/runs/model.pt")
    source = f"""
import os, tempfile
data = os.path.join(tempfile.gettempdir(), "data.pt")
assert open(data).read() == "trained"
home = os.environ["TORCH_HOME"]
downloads = (home + "/hub/new", "{cache}/huggingface/new")
for path in (data, "model.pt", home + "/runs/model.pt", *downloads):
    open(path, "w").write("new")
assert os.system("echo a > $TMPDIR/a && echo b > /dev/null") == 0
"""
    output_of(project, "-c", source, XDG_CACHE_HOME=str(cache), TORCH_HOME=str(tmp_path / "torch"))
    assert [path.read_text() for path in kept] == ["trained"] * 3
    assert (cache / "huggingface/new").read_text() == "new"
    assert (tmp_path / "torch/hub/new").read_text() == "new"


@pytest.mark.parametrize(
    ("variables", "download"),
    [
        ("HF_HOME", "hub/models--a/weights"),
        ("HF_HOME TORCH_HOME XDG_CACHE_HOME", "datasets/a/rows"),
        ("HF_HUB_CACHE", "models--a/weights"),
    ],
)
def test_a_scratch_folder_is_no_cache_for_holding_one(tmp_path, variables, download):
    project = make(tmp_path / "project", "train.py")
    scratch = make(tmp_path / "scratch", "model.pt", "checkpoints/last.pt")
    source = f"""
import pathlib
for name in ("model.pt", "checkpoints/last.pt", "run7/last.pt", "{download}"):
    path = pathlib.Path("{scratch}", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("new")
"""
    output_of(project, "-c", source, **dict.fromkeys(variables.split(), str(scratch)))
    files = {name: data for name, (data, *_) in contents(scratch).items() if data}
    assert files == {"model.pt": b"trained", "checkpoints/last.pt": b"trained", download: b"new"}


def test_programs_and_temporary_folders_act_as_real_ones_do(tmp_path):
    def run(name, **env):
        project = make(tmp_path / name / "project", "out/ckpt-1.pt", "out/metrics.txt")
        make(tmp_path / name / "tmp", "myrun/old", "data/a.shard", "file")
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
        before = [contents(project), contents(tmp_path / name / "tmp" / "myrun")]
        seen = output_of(project, WRITERS / "programs.py", **env).splitlines()
        return seen, before == [contents(project), contents(tmp_path / name / "tmp" / "myrun")]

    expected, _ = run("plain", ATTNSCOPE_CAPTURE="")
    assert run("checked") == (expected, True)


@pytest.mark.parametrize("out", ["capture", "../capture"])
def test_each_run_starts_from_the_real_files_and_leaves_no_copy_in_the_project(tmp_path, out):
    project = make(tmp_path / "project", "model.pt")
    (project / "train.py").write_text(
        "file = open('model.pt', 'r+'); print(file.read()); file.write(' again')"
    )
    (project / "run.sh").write_text(f"'{sys.executable}' train.py && rm model.pt")
    for command in (["train.py"], ["--", "sh", "run.sh"]):
        arguments = ["-m", "attnscope", "--check", "--out", out, *command]
        assert output_of(project, *arguments, ATTNSCOPE_CAPTURE="") == "trained\n"
        assert [path.read_text() for path in project.rglob("*.pt")] == ["trained"]
        shutil.rmtree(project / out)
    deadline = time.monotonic() + 10
    while (left := list(tmp_path.glob("tmp/attnscope-*"))) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not left


def test_ranks_that_start_apart_share_their_changes(tmp_path):
    project = make(tmp_path / "project", "log")
    source = "open('log', 'a').write('+'); print(open('log').read())"
    capture = str(project / "capture")
    seen = [output_of(project, "-c", source, ATTNSCOPE_CAPTURE=capture, RANK=n) for n in "01"]
    assert seen == ["trained+\n", "trained++\n"]


def test_a_project_s_own_folder_in_the_cache_is_protected(tmp_path):
    project = make(tmp_path / "chat", "train.py")
    cache = make(tmp_path / "cache", "chat/model.pt")
    source = f"for name in ('chat/model.pt', 'other'): open('{cache}/' + name, 'w').write('new')"
    output_of(project, "-c", source, XDG_CACHE_HOME=str(cache))
    assert [(cache / name).read_text() for name in ("chat/model.pt", "other")] == ["trained", "new"]


def test_a_script_does_not_find_the_copies_in_its_project(tmp_path):
    project = make(tmp_path / "project", "train.py")
    source = "import glob; open('a.pt', 'w'); print(glob.glob('**/*.pt', recursive=True))"
    assert output_of(project, "-c", source, ATTNSCOPE_CAPTURE=str(project / "out")) == "['a.pt']\n"


def test_other_writers_are_refused_or_else_reported(tmp_path):
    project = make(tmp_path / "project", "model.pt")
    source = (
        "import ctypes, os; os.system('echo > model.pt'); ctypes.CDLL(None).unlink(b'model.pt')"
    )
    output_of(project, "-c", source)
    if journal_of(project, "enforced") == [True]:
        assert (project / "model.pt").read_text() == "trained"
        assert journal_of(project, "refused")[0].startswith("`echo > model.pt` exited")
    else:
        assert journal_of(project, "unprotected") == ["echo > model.pt"]


@pytest.mark.parametrize("setting", ["ATTNSCOPE_WRITE", "ATTNSCOPE_WATCH"])
def test_write_and_watch_let_changes_through(tmp_path, setting):
    project = make(tmp_path / "project", "model.pt", "old.pt")
    source = "import os; open('model.pt', 'w').write('new'); os.system('/bin/rm old.pt')"
    output_of(project, "-c", source, **{setting: "1"})
    assert {path.name: path.read_text() for path in project.iterdir()} == {"model.pt": "new"}


def test_on_windows_a_file_stands_for_ctrl_c(tmp_path):
    """The probe starts this thread on Windows alone."""
    source = """
import pathlib, threading, time
from attnscope.start.interrupts import interrupt_on_request
threading.Thread(target=interrupt_on_request, args=[pathlib.Path()], daemon=True).start()
try:
    open(".interrupt", "w").close()
    for _ in range(3000): time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted")
"""
    project = make(tmp_path / "project", "train.py")
    assert output_of(project, "-c", source, ATTNSCOPE_WATCH="1") == "interrupted\n"


def test_the_probe_is_compiled_only_once(tmp_path):
    probe = shutil.copytree(PROBE, tmp_path / "probe", ignore=shutil.ignore_patterns("__pycache__"))
    project = make(tmp_path / "project", "model.pt")
    settings = {"PYTHONPATH": str(probe), "PYTHONDONTWRITEBYTECODE": ""}
    (probe / "attnscope" / "late.py").write_text("")
    assert start(project, "-c", "import attnscope.late", **settings).wait() == 0
    assert list(probe.rglob("late.*.pyc"))
