"""`python -m attnscope.kernel_tests FOLDER FILE NAME [--cpu]`: answers in lines of JSON."""

from __future__ import annotations

import faulthandler
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from attnscope import setting_aside
from attnscope.base.fields import Json
from attnscope.base.imports import after_import
from attnscope.capture.sources import record_loaded_sources

if TYPE_CHECKING:
    from attnscope.kernel_tests.run_input import InputRunner

# The engine reads this file after a crash or a hang.
_TRACEBACK_FILE = "traceback.txt"


class _Channel:
    """Takes standard input and output for the engine. What the kernel prints goes to stderr."""

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb", buffering=0)
        self._replies = os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, reply: Json) -> None:
        self._replies.write(f"\nattnscope:{json.dumps(reply, default=repr)}\n")
        self._replies.flush()

    def receive(self) -> Json | None:
        """Unbuffered, so that a fork which crashes takes no later request with it."""
        line = b""
        while not line.endswith(b"\n"):
            if not (more := self.requests.read(2**16)):
                return None
            line += more
        return dict(json.loads(line))


def _refuse_to_train(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("loading the kernel would start training")


def _load(path: Path, name: str, redirects: bool) -> tuple[InputRunner, Json]:
    import torch
    import torch.fx.experimental.symbolic_shapes  # or each fork's first backward pass would

    from attnscope.kernel_tests.definitions import load_definition
    from attnscope.kernel_tests.run_input import InputRunner
    from attnscope.kernel_tests.subject import describe_subject, find_subject
    from attnscope.kernel_tests.triton_launches import TritonLaunches

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
        # The inputs are small, and a pool of threads would not survive a fork.
        torch.set_num_threads(1)
    elif os.environ.get("TRITON_INTERPRET") == "1":
        device = "cpu"
    if redirects:
        from attnscope.on_cpu import redirect

        redirect(lambda _: None)
    triton = TritonLaunches()
    after_import("triton", lambda _: triton.install(interprets=device == "cpu"))
    backward, torch.autograd.backward = torch.autograd.backward, _refuse_to_train
    module = load_definition(path, name.partition(".")[0])
    torch.autograd.backward = backward
    try:
        find_subject(module, name)
    except AttributeError:
        raise LookupError(name) from None
    root = name.partition(".")[0]
    names = {"device": device, root: find_subject(module, root)}
    subject = {**describe_subject(module, name, path), "device": device}
    return InputRunner(names, path, triton), subject


def _serve(runner: InputRunner, channel: _Channel, folder: Path) -> NoReturn:
    with (folder / _TRACEBACK_FILE).open("a") as log:
        faulthandler.enable(log)
        while request := channel.receive():
            faulthandler.dump_traceback_later(request["secondsAllowed"], exit=True, file=log)
            reply = runner.run(request)
            faulthandler.cancel_dump_traceback_later()
            channel.send(reply)
    os._exit(0)


def _serve_in_forks(runner: InputRunner, channel: _Channel, folder: Path) -> NoReturn:
    """After a crash, a new fork takes milliseconds where a new process takes seconds."""
    while (pid := os.fork()) != 0:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status == 0 and _has_no_engine(channel):
            os._exit(0)
        channel.send({"ended": status})
    _serve(runner, channel, folder)


def _has_no_engine(channel: _Channel) -> bool:
    """A kernel may exit with 0 too, but then the engine is still waiting for its reply."""
    import select

    return bool(select.select([channel.requests], [], [], 0)[0])


def main() -> None:
    folder, path, name = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    redirects, sys.argv = "--cpu" in sys.argv[4:], [str(path)]
    channel = _Channel()
    setting_aside.start(folder)
    record_loaded_sources(folder)
    warnings.simplefilter("ignore")
    try:
        from attnscope.kernel_tests.run_input import describe_error
    except ImportError as error:
        channel.send({"noTorch": str(error)})
        return
    try:
        runner, subject = _load(path, name, redirects)
    except (Exception, SystemExit) as error:
        is_missing = type(error) is LookupError and error.args == (name,)
        # The engine tries again with `--cpu` where CUDA is missing.
        if not is_missing and (redirects or "cuda" not in str(error).lower()):
            traceback.print_exc()
        channel.send({"isMissing": is_missing, "raised": describe_error(error, str(path))})
        return
    channel.send({"subject": subject})
    # CUDA and macOS's frameworks do not survive a fork.
    can_fork = sys.platform == "linux" and subject["device"] == "cpu"
    (_serve_in_forks if can_fork else _serve)(runner, channel, folder)


main()
