"""Uses other programs and the temporary folder, and prints what it then sees."""

import glob
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def show(command, **options):
    print(command, subprocess.check_output(command, shell=isinstance(command, str), **options))


temporary = Path(tempfile.gettempdir())
print([path.name for path in temporary.rglob("*.shard")], (temporary / "data").is_symlink())
shutil.rmtree(temporary / "myrun")
(temporary / "file").unlink()
print({"myrun", "file", "data"} & set(os.listdir(temporary)))
(temporary / "myrun").mkdir()
print(os.listdir(temporary / "myrun"))

for name in ("a.pt", "b.pt", "out/ckpt-2.pt", "out/metrics.txt", "hyp", "status"):
    Path(name).write_text(f"new {name}\n")
for remove in ("rm -f latest.pt", ["rm", "latest.pt"], ["/bin/rm", "latest.pt"]):
    os.symlink("a.pt", "latest.pt")
    show(remove)
    print(os.path.exists("a.pt"), os.path.lexists("latest.pt"))
for target in ("out", "b.pt"):
    show(["ln", "-sfn", target, "last.pt"])
print(os.readlink("last.pt"))
show("rm out/ckpt-*")
print(glob.glob("out/ckpt-*"))
show(["cat", "metrics.txt"], cwd="out")
show("(cd out && cat metrics.txt); cat 'hyp' && wc -l < hyp")
print(subprocess.check_output(["wc", "-l", "hyp"]).split()[0])
show(["echo", "saved", "out/metrics.txt"])
show("echo saved out/metrics.txt | tee -a hyp")
print(Path("hyp").read_text())
subprocess.run(["git", "--no-optional-locks", "status"], check=True, capture_output=True)

child = [sys.executable, "-c", "print(open('a.pt').read()); open('b.pt', 'a').write('child')"]
show(child, env={**os.environ, "PYTHONPATH": "src"})
show(child, env={"CUDA_VISIBLE_DEVICES": "0"})
os.environ["PYTHONPATH"] = "src"
show(child)
print(Path("b.pt").read_text())

# As Hydra does.
os.makedirs("outputs/today")
os.chdir("outputs/today")
show(["git", "rev-parse", "--is-inside-work-tree"])
show("git branch --show-current && cat ../../hyp")
