"""A trial runs edited copies under the real files' names. No script here imports torch."""

import json
import os
import py_compile
import subprocess
import sys

import pytest

from probing import PROBE

REPORT = """
import inspect, linecache, os, sys

def report():
    line = inspect.currentframe().f_lineno
    print(WHICH, __file__, line, linecache.getline(__file__, 1).strip(), sys.path[0], sep="|")
"""
MAIN = """
if __name__ == "__main__":
    report()
"""


def text_of(which, body=""):
    """The copy is a line longer, so that a line number tells the two apart."""
    return f"WHICH = {which!r}" + "\n" * (which == "édited") + REPORT + body


def run(folder, command, copies):
    capture = folder.parent / "capture"
    capture.mkdir()
    named = {str(folder / name): text for name, text in copies.items()}
    (capture / "copies.json").write_text(json.dumps(named))
    before = {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}
    env = {**os.environ, "PYTHONPATH": str(PROBE), "ATTNSCOPE_CAPTURE": str(capture)}
    env.update(PYTHONUTF8="1", PYTHONDONTWRITEBYTECODE="")
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()} == before
    lines = (capture / "sources.jsonl").read_text().splitlines()
    return ran, {json.loads(each).get("copy") for each in lines} - {None}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


def edited_report(file):
    return f"édited|{file}|6|WHICH = 'édited'|{file.parent}"


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "train.py"],
        [sys.executable, "-m", "train"],
        # As torchrun starts a worker.
        [sys.executable, "-c", "import os, sys; os.system(f'{sys.executable} -u train.py')"],
    ],
    ids=["script", "module", "through a shell"],
)
def test_the_main_script(folder, command):
    (folder / "train.py").write_text(text_of("real", MAIN))
    ran, loaded = run(folder, command, {"train.py": text_of("édited", MAIN)})
    assert (ran.returncode, ran.stdout.splitlines()) == (0, [edited_report(folder / "train.py")])
    assert loaded == {str(folder / "train.py")}


def test_a_module_with_a_cached_pyc(folder):
    (folder / "model.py").write_text(text_of("real"))
    py_compile.compile(str(folder / "model.py"))
    (folder / "train.py").write_text("import model; model.report()")
    ran, loaded = run(folder, [sys.executable, "train.py"], {"model.py": text_of("édited")})
    assert ran.stdout.splitlines() == [edited_report(folder / "model.py")]
    assert loaded == {str(folder / "model.py")}


def test_a_spawned_worker(folder):
    spawn = """
if __name__ == "__main__":
    import multiprocessing
    multiprocessing.get_context("spawn").Process(target=report).start()
"""
    (folder / "train.py").write_text(text_of("real", spawn))
    ran, _ = run(folder, [sys.executable, "train.py"], {"train.py": text_of("édited", spawn)})
    assert ran.stdout.splitlines() == [edited_report(folder / "train.py")]


def test_an_exception_shows_the_copy_and_nothing_of_the_probe(folder):
    (folder / "train.py").write_text("pass\n")
    ran, _ = run(folder, [sys.executable, "train.py"], {"train.py": "\nraise KeyError(1)\n"})
    assert ran.returncode == 1
    assert ran.stderr.splitlines() == [
        "Traceback (most recent call last):",
        f'  File "{folder / "train.py"}", line 2, in <module>',
        "    raise KeyError(1)",
        "KeyError: 1",
    ]


def test_a_file_that_is_read_and_not_imported_is_not_noted(folder):
    (folder / "model.py").write_text("print('real')")
    (folder / "train.py").write_text("exec(open('model.py').read()); raise SystemExit(3)")
    ran, loaded = run(folder, [sys.executable, "train.py"], {"model.py": "print('edited')"})
    assert (ran.returncode, ran.stdout, loaded) == (3, "real\n", set())
