"""Stands in for `python SCRIPT`, and has the script run in a fork that has imported torch already.

Usage: client.py FOLDER OWNER SCRIPT [ARG...]. Each environment gets a server of its own, since
torch reads it as it is imported. Servers end with the folder, or with the owner's process.
"""

import fcntl
import json
import os
import socket
import sys
import zlib

# These differ from check to check, and nothing that the server imports holds on to them.
PER_CHECK = ("ATTNSCOPE_", "VITEST_", "PYTEST_", "XDG_CACHE_HOME", "PWD", "VK_", "NODEVICE_SELECT")
LASTING = {name: value for name, value in os.environ.items() if not name.startswith(PER_CHECK)}


def start_server(address, owner):
    import subprocess

    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    # As a string, or the probe would take the server's frames for the user's.
    with open(os.path.join(os.path.dirname(__file__), "server.py")) as file:
        # It leaves this process's tree, which the engine kills when it stops the script.
        code = f"import os; os.fork() and os._exit(0)\n{file.read()}"
    command = [sys.executable, "-c", code, str(listener.fileno()), owner]
    with listener, open(f"{address}.log", "w") as log:
        subprocess.Popen(
            command,
            env=LASTING,
            cwd=os.path.dirname(address),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


folder, owner, *argv = sys.argv[1:]
key = json.dumps([sys.executable, LASTING], sort_keys=True)
address = os.path.join(folder, f"{zlib.crc32(key.encode()):x}")
with open(f"{address}.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not os.path.exists(address):
        start_server(address, owner)

server = socket.socket(socket.AF_UNIX)
request = {"argv": argv, "cwd": os.getcwd(), "env": dict(os.environ)}
try:
    server.connect(address)
    socket.send_fds(server, [b"\n"], [0, 1, 2])
    server.sendall(json.dumps(request).encode() + b"\n")
    status = int(server.recv(16))
except (OSError, ValueError):
    with open(f"{address}.log") as log:
        sys.exit(f"The forking server ended.\n{log.read()}")
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
