"""Makes random changes to the current folder, and prints each outcome and all that it then sees."""

import glob
import os
import random
import shutil
import sys
from pathlib import Path

choose = random.Random(int(sys.argv[1]))
NAMES = ["a", "b", "c"]


def any_path():
    return os.path.join(*choose.choices(NAMES, k=choose.choice([1, 1, 2, 2, 3])))


def write(path, mode):
    with open(path, mode) as file:
        file.write(str(choose.random())[:6])
        return file.name


def within(path):
    home = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), home), sorted(os.listdir()), write("../c", "a")
    finally:
        os.chdir(home)


CHANGES = [
    lambda one, _: write(one, choose.choice(["w", "a", "x", "r+"])),
    lambda one, _: Path(one).write_text("pathlib"),
    lambda one, _: Path(one).touch(),
    lambda one, _: os.mkdir(one),
    lambda one, _: os.makedirs(one, exist_ok=True),
    lambda one, _: os.remove(one),
    lambda one, _: os.rmdir(one),
    lambda one, _: shutil.rmtree(one),
    lambda one, _: os.truncate(one, 2),
    lambda one, _: os.chmod(one, 0o700) or oct(os.stat(one).st_mode) * os.path.isfile(one),
    lambda one, _: within(one),
    lambda one, other: os.replace(one, other),
    lambda one, other: Path(one).rename(other) and None,
    lambda one, other: shutil.copy2(one, other),
    lambda one, other: os.symlink(choose.choice(NAMES), other),
]


def describe(path):
    if path.is_symlink():
        return os.readlink(path), os.path.exists(path)
    return (
        path.read_text() if path.is_file() else [describe(each) for each in sorted(path.iterdir())]
    )


for turn in range(120):
    change, one, other = choose.randrange(len(CHANGES)), any_path(), any_path()
    try:
        outcome = CHANGES[change](one, other)
    except OSError:
        outcome = "refused"
    walked = sorted((top, sorted(folders), sorted(files)) for top, folders, files in os.walk("."))
    print(turn, change, one, other, outcome, describe(Path()), walked, sorted(glob.glob("*/*")))
