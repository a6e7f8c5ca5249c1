"""What differs between the PyTorch releases that the probe supports."""

from __future__ import annotations

import re
from typing import NamedTuple

import torch


class Release(NamedTuple):
    """A row holds from its version until the next row's."""

    version: tuple[int, int]
    # `BlockMask.BLOCK_SIZE` is (key, query), and not (query, key).
    has_key_block_size_first: bool = False


RELEASES = (
    Release((2, 5), has_key_block_size_first=True),
    Release((2, 6)),
)


def release_of(version: str) -> Release | None:
    """None if it is too old. A nightly build counts as the release that it leads to."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return next((each for each in reversed(RELEASES) if each.version <= numbers), None)


INSTALLED = release_of(torch.__version__)
