import { execFileSync } from 'node:child_process';

/** A zombie has ended, and only waits for a parent to notice. */
export function isRunning(pid: number): boolean {
  try {
    if (process.platform === 'win32') return process.kill(pid, 0);
    return !execFileSync('ps', ['-o', 'stat=', '-p', String(pid)], { encoding: 'utf8' })
      .trim()
      .startsWith('Z');
  } catch {
    return false;
  }
}

/** Trains for ever, with a worker, after writing its own, the worker's and the engine's pid. Needs `write`. */
export const ENDLESS_SCRIPT = `
import json, os, subprocess, sys, time
import torch
import torch.nn.functional as F

worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
q = torch.randn(1, 2, 8, 8, requires_grad=True)
F.scaled_dot_product_attention(q, q, q).sum().backward()
os.chdir(os.environ.get("XDG_CACHE_HOME", "."))  # a check may write there
with open("pids.tmp", "w") as file:
    json.dump({"script": os.getpid(), "worker": worker.pid, "engine": os.getppid()}, file)
os.rename("pids.tmp", "pids.json")
time.sleep(300)
`;
