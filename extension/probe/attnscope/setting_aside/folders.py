"""Makes a run's own folders, and finds the caches that a check may still write to."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attnscope.setting_aside.place import (
    is_within,
    make_private,
    place_for,
    project_folders,
    user_cache,
)
from attnscope.setting_aside.real import real

_VARIABLE = "ATTNSCOPE_SET_ASIDE"
SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")

_CACHE_VARIABLES = """HF_DATASETS_CACHE HF_ASSETS_CACHE HF_MODULES_CACHE HF_XET_CACHE
    TORCH_EXTENSIONS_DIR TORCHINDUCTOR_CACHE_DIR PYTORCH_KERNEL_CACHE_PATH TRITON_CACHE_DIR
    CUDA_CACHE_PATH CUPY_CACHE_DIR NUMBA_CACHE_DIR CCACHE_DIR TIKTOKEN_CACHE_DIR MPLCONFIGDIR
    PIP_CACHE_DIR UV_CACHE_DIR PYTHONPYCACHEPREFIX"""
# These often name a general scratch folder, so only the library's own entries in it are caches.
_IN_LIBRARY_HOME = {"HF_HOME": ("hub", "xet", "datasets", "modules"), "TORCH_HOME": ("hub",)}
_HUB_VARIABLES = "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE TRANSFORMERS_CACHE SENTENCE_TRANSFORMERS_HOME"
HUB_PREFIXES = ("models--", "datasets--", "spaces--", "kernels--", ".locks", "CACHEDIR.TAG")
_IN_USER_CACHE = ("huggingface", "huggingface/hub", "torch", "torch_extensions", "pip", "uv")
_IN_HOME = (".triton", ".nv", ".cupy", ".ccache", ".config/miopen", "nltk_data", "Library/Caches")
_IN_TEMPORARY = ("data-gym-cache",)  # tiktoken's


class Folders(NamedTuple):
    capture: str
    aside: str
    temporary: str
    # Writes beneath these go straight through, unless a protected folder is nearer.
    writable: list[str]
    protected: list[str]
    # Protected, but for the entries whose names have one of HUB_PREFIXES.
    hubs: list[str]

    @property
    def files(self) -> str:
        """Holds each changed file under its whole path."""
        return os.path.join(self.aside, "files")

    @property
    def commands(self) -> str:
        return os.path.join(self.aside, "commands")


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
    aside, temporary = place_for(capture)
    shared = os.path.dirname(make_private(temporary))
    Path(aside, ".gitignore").write_text("*\n")
    Path(aside, "files").mkdir(exist_ok=True)
    # The engine reads these to remove the temporary folder and to prune the copies.
    Path(aside, "temporary").write_bytes(os.fsencode(temporary))
    Path(aside, "capture").write_bytes(os.fsencode(capture))

    projects = project_folders()

    def holds_no_project(folder: str) -> bool:
        return not any(is_within(project, folder) for project in projects)

    homes = _named(*_IN_LIBRARY_HOME)
    hubs = _made(filter(holds_no_project, _named(*_HUB_VARIABLES.split()).values()))
    in_homes = _made(
        os.path.join(home, name)
        for variable, home in homes.items()
        for name in _IN_LIBRARY_HOME[variable]
        if holds_no_project(home) or os.path.isdir(os.path.join(home, name))
    )
    general = [*homes.values(), *hubs]
    found = (*(each for each in _caches(shared) if each not in general), *in_homes)
    caches = list(filter(holds_no_project, found))
    own = (*projects, *_own_caches(projects), *general)
    protected = [each for each in own if each not in caches]
    writable = [capture, aside, temporary, *caches]
    folders = Folders(capture, aside, temporary, writable, protected, hubs)
    # Inductor's entries depend on the cache's path, so it must not move with TMPDIR.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", _inductor_cache(shared))
    _replace_temporary(shared, temporary)
    os.environ[_VARIABLE] = json.dumps(folders)
    return folders


def remove_temporary_afterwards(folders: Folders) -> None:
    """For a run with no engine. Under Landlock, this process cannot remove the folder itself."""
    is_shared = {"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"} & set(os.environ)
    if is_shared or not os.environ.get("ATTNSCOPE_STANDALONE"):
        return
    if sys.platform == "win32":
        atexit.register(shutil.rmtree, folders.temporary, ignore_errors=True)
        return
    waiting = f'(while kill -0 {os.getpid()}; do sleep 1; done; rm -rf -- "$0") >/dev/null 2>&1 &'
    with suppress(OSError):
        command = ["/bin/sh", "-c", waiting, folders.temporary]
        subprocess.call(command, env={"PATH": os.defpath}, start_new_session=True)


def _replace_temporary(shared: str, temporary: str) -> None:
    """Points TMPDIR at the run's own folder, since the shared one may hold projects and outputs."""
    with suppress(OSError):
        for name in real.listdir(shared):  # a job may have put its data in $TMPDIR
            if not name.startswith("attnscope-"):
                with suppress(FileExistsError):
                    os.symlink(os.path.join(shared, name), os.path.join(temporary, name))
    os.environ["TMPDIR"] = temporary


def _named(*variables: str) -> dict[str, str]:
    given = (name for name in variables if os.environ.get(name))
    return {name: os.path.realpath(os.path.expanduser(os.environ[name])) for name in given}


def _made(folders: Iterable[str]) -> list[str]:
    """Only a folder that exists can be allowed."""
    made = []
    for folder in map(os.path.expanduser, folders):
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            made.append(os.path.realpath(folder))
    return made


def _caches(shared_temporary: str) -> list[str]:
    named = _named(*_CACHE_VARIABLES.split()).values()
    likely = [user_cache(), *named, _inductor_cache(shared_temporary)]
    if triton_home := os.environ.get("TRITON_HOME"):
        likely.append(os.path.join(triton_home, ".triton"))
    if os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd"):
        likely += ["~/.triton", "~/.nv"]
    others = [
        *(os.path.join(user_cache(), name) for name in _IN_USER_CACHE),
        *(os.path.expanduser(os.path.join("~", name)) for name in _IN_HOME),
        *(os.path.join(shared_temporary, name) for name in _IN_TEMPORARY),
    ]
    # Without its bytecode, every process would compile the probe again.
    probe = str(Path(__file__).parents[1])
    return _made([*likely, probe, *filter(os.path.isdir, others)])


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
            cached = real.listdir(user_cache())
            names += [name for name in cached if os.path.isdir(os.path.join(project, name))]
        yield from (os.path.realpath(os.path.join(user_cache(), name)) for name in names if name)
