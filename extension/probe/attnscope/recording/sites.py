"""Call sites: which module, on which of the user's lines, made an attention call."""

from __future__ import annotations

import dis
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Optional

import torch
from torch import nn

from attnscope.base.fields import Json
from attnscope.base.locations import Line, describe_line, is_user_frame, user_line
from attnscope.capture.log import EventLog
from attnscope.tracing.stack import forward_frames, module_of
from attnscope.tracing.wrappers import readable_path

# The function that was called, a module's path, its id and the line.
_Key = tuple[str, Optional[str], int, Optional[Line]]
# Beyond this, modules on one line share a site, since a script may keep creating modules.
_MAX_SITES = 2000


class Sites:
    """Reads modules off the Python stack, because global module hooks disturb torch.compile."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self.lines: list[Json | None] = []
        self._in_code: list[Line | None] = []
        self.names: list[str] = []
        self._ids: dict[_Key, int] = {}
        self._surroundings: list[set[Line]] = []
        self._paths: dict[int, str] = {}
        self._latest_site: dict[int, int] = {}
        self._roots: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()

    def start_over(self) -> None:
        """The same module and line get a new site from now on."""
        self._ids.clear()
        self._latest_site.clear()
        self._paths.clear()
        self._roots.clear()
        for lines in self._surroundings:
            lines.clear()

    def identify(self, caller: FrameType, name: str, line: Line | None = None) -> int:
        frames = forward_frames(caller)
        modules = [module for module in map(module_of, frames) if module is not None]
        owner = id(modules[0]) if modules else 0
        if owner in self._latest_site and not any(map(is_user_frame, frames)):
            return self._latest_site[owner]
        path = self._path(modules) if modules else None
        line = line or user_line(caller)
        key = (name, path, owner, line)
        if key not in self._ids and len(self._ids) >= _MAX_SITES:
            key = (name, None, 0, line)
        if key not in self._ids:
            self._add(key, _surroundings(frames))
        self._latest_site[owner] = self._ids[key]
        return self._ids[key]

    def without_module(self, name: str, label: str, line: Line | None) -> int:
        key = (name, label, 0, line)
        if key not in self._ids:
            self._add(key, set())
        return self._ids[key]

    def _add(self, key: _Key, surroundings: set[Line]) -> None:
        name, path, _, line = key
        self._ids[key] = len(self.lines)
        self.lines.append(describe_line(line))
        self._in_code.append(line)
        self.names.append(path or name)
        self._surroundings.append(surroundings)
        self._log.write("site", id=self._ids[key], name=name, module=path, location=self.lines[-1])

    def near(self, line: Line | None) -> int | None:
        """The latest site whose function or call stack has this line."""
        sites = reversed(range(len(self._surroundings)))
        return next((site for site in sites if line in self._surroundings[site]), None)

    def line_of(self, site: int) -> Line | None:
        return self._in_code[site]

    def surround(self, site: int, lines: Iterable[Line]) -> None:
        self._surroundings[site].update(lines)

    def parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        return (pair for root in list(self._roots.values()) for pair in root.named_parameters())

    def parameter_name(self, tensor: torch.Tensor) -> str | None:
        return next((name for name, parameter in self.parameters() if parameter is tensor), None)

    def _path(self, modules: list[nn.Module]) -> str:
        owner = modules[0]
        if id(owner) not in self._paths:
            root, path = next(
                (root, path)
                for root in reversed(modules)
                for path, module in root.named_modules()
                if module is owner
            )
            self._roots[id(root)] = root
            self._paths[id(owner)] = readable_path(root, path)
            weakref.finalize(owner, self._paths.pop, id(owner), None)
        return self._paths[id(owner)]


def _surroundings(frames: list[FrameType]) -> set[Line]:
    own = list(filter(is_user_frame, frames))
    lines = {(frame.f_code.co_filename, frame.f_lineno) for frame in own}
    for code in (frame.f_code for frame in own[:1]):
        lines.update((code.co_filename, line) for _, line in dis.findlinestarts(code) if line)
    return lines
