"""Where changes are set aside, and which folders a check may write to after all."""

from __future__ import annotations

import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attnscope.setting_aside.real import real, remove_tree

_VARIABLE = "ATTNSCOPE_SET_ASIDE"
SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")

_CACHE_VARIABLES = """HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_DATASETS_CACHE HF_ASSETS_CACHE
    HF_MODULES_CACHE HF_XET_CACHE TRANSFORMERS_CACHE SENTENCE_TRANSFORMERS_HOME TORCH_HOME
    TORCH_EXTENSIONS_DIR TORCHINDUCTOR_CACHE_DIR PYTORCH_KERNEL_CACHE_PATH TRITON_CACHE_DIR
    CUDA_CACHE_PATH CUPY_CACHE_DIR NUMBA_CACHE_DIR CCACHE_DIR TIKTOKEN_CACHE_DIR MPLCONFIGDIR
    PIP_CACHE_DIR UV_CACHE_DIR PYTHONPYCACHEPREFIX"""
_IN_USER_CACHE = ("huggingface", "huggingface/hub", "torch", "torch_extensions", "pip", "uv")
_IN_HOME = (".triton", ".nv", ".cupy", ".ccache", ".config/miopen", "nltk_data", "Library/Caches")
_IN_LIBRARY_HOME = """hub xet datasets modules assets metrics evaluate accelerate transformers
    sentence_transformers checkpoints kernels"""
_IN_TEMPORARY = ("data-gym-cache",)  # tiktoken's


class Folders(NamedTuple):
    capture: str
    aside: str
    temporary: str
    # Writes beneath these go straight through, unless a protected folder is nearer.
    writable: list[str]
    protected: list[str]

    @property
    def files(self) -> str:
        """Holds each changed file under its whole path."""
        return os.path.join(self.aside, "files")


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def inherited(capture: Path) -> Folders | None:
    """All the processes of a run must agree, wherever each of them starts."""
    folders = Folders(*json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None
    if folders is None or folders.capture != os.path.realpath(capture):
        return None
    os.makedirs(folders.temporary, 0o700, exist_ok=True)  # this may be another node
    return folders


def prepare(capture_path: Path) -> Folders:
    """Makes the folders, and tells the processes that this one starts."""
    capture = os.path.realpath(capture_path)
    os.makedirs(capture, exist_ok=True)
    shared = _shared_temporary()
    # Short, since sockets are made in it, and the same for ranks that were started apart.
    temporary = os.path.join(shared, f"attnscope-{zlib.crc32(os.fsencode(capture)):08x}")
    _make_private(temporary)
    try:
        aside = _make_private(f"{capture}.set-aside")
    except OSError:
        aside = _make_private(f"{temporary}.set-aside")
    Path(aside, ".gitignore").write_text("*\n")
    Path(aside, "files").mkdir(exist_ok=True)
    # For the engine, which removes that folder also after a kill.
    Path(aside, "temporary").write_bytes(os.fsencode(temporary))

    projects = {os.path.realpath(each) for each in (os.getcwd(), *_script_folders())}
    caches = [each for each in _caches(shared) if not any(is_within(p, each) for p in projects)]
    own = (*projects, *_own_caches(projects), *_other_folders_in_library_homes())
    protected = [each for each in own if each not in caches]
    writable = [capture, aside, temporary, *caches]
    folders = Folders(capture, aside, temporary, writable, protected)
    # By its usual path, which its entries are keyed by, and not through the temporary folder.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", _inductor_cache(shared))
    _replace_temporary(shared, temporary)
    os.environ[_VARIABLE] = json.dumps(folders)
    return folders


def empty_temporary(folders: Folders) -> None:
    # Ranks that were started apart share it, and a fork runs its parent's exit functions.
    is_alone = not {"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"} & set(os.environ)
    if is_alone and os.environ.get("ATTNSCOPE_FIRST_PROCESS") == str(os.getpid()):
        with suppress(OSError):
            remove_tree(folders.temporary)


def _make_private(folder: str) -> str:
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.path.islink(folder) or (sys.platform != "win32" and not os.access(folder, os.W_OK)):
        raise PermissionError(f"{folder} is not this user's folder")
    return folder


def _shared_temporary() -> str:
    import tempfile

    chosen, tempfile.tempdir = tempfile.gettempdir(), None
    return os.path.realpath(chosen)


def _replace_temporary(shared: str, temporary: str) -> None:
    """Projects and outputs lie in the shared folder too, so that one is protected like any."""
    with suppress(OSError):
        for name in real.listdir(shared):  # a job may have put its data in $TMPDIR
            if not name.startswith("attnscope-"):
                with suppress(FileExistsError):
                    os.symlink(os.path.join(shared, name), os.path.join(temporary, name))
    os.environ["TMPDIR"] = temporary


def _script_folders() -> Iterator[str]:
    for word in getattr(sys, "argv", ()):
        if word.endswith(".py") and os.path.isfile(word):
            yield os.path.dirname(os.path.realpath(word))


def _user_cache() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def _caches(shared_temporary: str) -> Iterator[str]:
    """Only a folder that exists can be allowed, so the likely ones are made."""
    named = [os.environ.get(name) for name in _CACHE_VARIABLES.split()]
    likely = [_user_cache(), *filter(None, named), _inductor_cache(shared_temporary)]
    if triton_home := os.environ.get("TRITON_HOME"):
        likely.append(os.path.join(triton_home, ".triton"))
    if os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd"):
        likely += ["~/.triton", "~/.nv"]
    for folder in likely:
        with suppress(OSError):
            os.makedirs(os.path.expanduser(folder), exist_ok=True)
    others = [
        *(os.path.join(_user_cache(), name) for name in _IN_USER_CACHE),
        *(os.path.join("~", name) for name in _IN_HOME),
        *(os.path.join(shared_temporary, name) for name in _IN_TEMPORARY),
    ]
    found = (os.path.realpath(os.path.expanduser(each)) for each in (*likely, *others))
    return filter(os.path.isdir, found)


def _inductor_cache(shared_temporary: str) -> str:
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError, ImportError):
        user = f"uid_{os.getuid()}" if sys.platform != "win32" else "unknown_user"
    return os.path.join(shared_temporary, f"torchinductor_{user}")


def _own_caches(projects: set[str]) -> Iterator[str]:
    """Some projects keep their checkpoints in the user's cache, under their own name."""
    for project in projects:
        names = [os.path.basename(project)]
        with suppress(OSError):
            cached = real.listdir(_user_cache())
            names += [name for name in cached if os.path.isdir(os.path.join(project, name))]
        yield from (os.path.realpath(os.path.join(_user_cache(), name)) for name in names if name)


def _other_folders_in_library_homes() -> Iterator[str]:
    """With HF_HOME=$SCRATCH, the user's other folders lie in it too."""
    for home in filter(None, map(os.environ.get, ("HF_HOME", "TORCH_HOME"))):
        with suppress(OSError), os.scandir(os.path.expanduser(home)) as entries:
            for entry in entries:
                if entry.name not in _IN_LIBRARY_HOME.split() and entry.is_dir():
                    yield os.path.realpath(entry)
