"""Imports torch, then runs each client's script in a fork, under a probe with its settings."""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import types
from contextlib import suppress
from pathlib import Path

import torch
import torch._dynamo  # noqa: F401 (every optimizer imports it)

import attnscope.start.probe  # noqa: F401
from attnscope.base.settings import settings_in
from attnscope.start import launch


def serve(listener, owner):
    """Returns only in a fork, with its client."""
    clients = {}
    while os.path.exists(listener.getsockname()) and is_running(owner):
        if select.select([listener], [], [], 0.05)[0]:
            client = listener.accept()[0]
            if (pid := os.fork()) == 0:
                for other in (listener, *clients.values()):
                    other.close()
                return client
            clients[pid] = client
        for pid in list(clients):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with clients.pop(pid) as client, suppress(BrokenPipeError):
                    client.send(str(os.waitstatus_to_exitcode(status)).encode())
    for pid in clients:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def take_over(client):
    """Gives this process the client's streams, folder, environment and arguments."""
    with client, client.makefile() as lines:
        for own, theirs in enumerate(socket.recv_fds(client, 1, 3)[1]):
            os.dup2(theirs, own)
            os.close(theirs)
        request = json.loads(lines.readline())
    os.chdir(request["cwd"])
    os.environ.update(request["env"])
    sys.argv = request["argv"]


def run(script):
    sys.path[0] = os.path.dirname(script)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    try:
        exec(compile(Path(script).read_bytes(), script, "exec"), vars(main))
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


gc.freeze()  # or each fork's collector would copy every page
take_over(serve(socket.socket(fileno=int(sys.argv[1])), owner=int(sys.argv[2])))
if sys.argv[0] == "-m":  # the worker of `attnscope test`, which has no probe
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__")
    os._exit(0)
launch._start(settings_in())
status = run(os.path.abspath(sys.argv[0]))
atexit._run_exitfuncs()
os._exit(status)  # tearing torch down takes longer than most scripts
