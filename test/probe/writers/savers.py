"""Saves over trained files in many ways, and asserts that it reads back what it wrote."""

import importlib
import logging
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from safetensors.torch import load_file, save_file

new = torch.arange(4.0)
torch.save(new, "model.pt")
assert torch.equal(torch.load("model.pt", mmap=True), new)
torch.save(new, "modèle.pt")
torch.save(new, "renamed.tmp")
os.replace("renamed.tmp", "renamed.pt")
os.replace("renamed.pt", "renamed.old")
assert torch.equal(torch.load("renamed.old"), new)
save_file({"new": new}, "model.safetensors")
assert torch.equal(load_file("model.safetensors")["new"], new)
numpy.save("array.npy", new.numpy())
numpy.load("array.npy", mmap_mode="r+")[0] = 7
assert numpy.load("array.npy")[0] == 7
new.numpy().tofile("raw.bin")
torch.from_file("raw.bin", shared=True, size=4)[1] = 9
assert numpy.fromfile("raw.bin", "float32")[1] == 9
if hasattr(torch.jit, "trace"):  # gone in 2.16
    torch.jit.trace(torch.nn.Linear(4, 1), new).save("traced.pt")
    torch.jit.load("traced.pt")(new)
with sqlite3.connect("runs.db") as database:
    database.execute("insert into runs values (2)")
assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [(1,), (2,)]
logging.FileHandler("train.log").stream.write(" and more")

# As the Trainer saves and rotates.
os.makedirs("out/tmp-checkpoint-2")
torch.save(new, "out/tmp-checkpoint-2/weights.pt")
os.rename("out/tmp-checkpoint-2", "out/checkpoint-2")
shutil.rmtree("out/checkpoint-1")
assert [each.name for each in Path("out").glob("checkpoint-*")] == ["checkpoint-2"]
with tempfile.NamedTemporaryFile(delete=False) as file:
    torch.save(new, file)
os.replace(file.name, "from-temporary.pt")
assert torch.equal(torch.load("from-temporary.pt"), new)

# Other processes see the same files.
Path("generated.py").write_text("assert open('train.log').read() == 'trained and more'")
logging.shutdown()
sys.path.append(os.getcwd())
importlib.import_module("generated")
runpy.run_path("generated.py")
subprocess.run([sys.executable, "generated.py"], check=True)
assert subprocess.check_output(["cat", "train.log"]) == b"trained and more"
subprocess.run(["sort", "-o", os.path.abspath("sorted.log"), "train.log"], check=True)
assert Path("sorted.log").read_text() == "trained and more\n"
os.environ["TRITON_CACHE_DIR"] = "kernels"
assert os.system('/bin/mkdir "$TRITON_CACHE_DIR"') == 0
assert os.system("mkdir -p made/deep && cp model.pt made/deep && rm old.pt") == 0
assert os.path.exists("made/deep/model.pt") and not os.path.exists("old.pt")


def collate_and_write(batch):
    Path("worker.txt").write_text(Path("train.log").read_text())


list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate_and_write))
assert Path("worker.txt").read_text() == "trained and more"
os.chdir("made")
torch.save(new, "deep/../hydra.pt")
assert torch.equal(torch.load("../model.pt"), torch.load(Path.cwd() / "hydra.pt"))
assert subprocess.check_output(["echo", "torch.distributed.run"]) == b"torch.distributed.run\n"
print("read back")
