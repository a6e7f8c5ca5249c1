"""`watch --tensorboard`."""

from __future__ import annotations

import atexit
from pathlib import Path
from typing import Any

from attnscope.base.printing import say
from attnscope.capture.folder import is_first_rank
from attnscope.recording.heads.trackers import count_heads, health
from attnscope.torch_api.ranks import own_rank

# Beyond this, TensorBoard gets each layer's worst head, since it writes scalars one by one.
_MAX_HEADS = 1024
# Tensor parallelism spreads the heads over the ranks of one node.
_RANKS_THAT_WRITE = 8


class TensorBoard:
    """Writes `health()` after each measured step."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writer: Any = None

    def write(self, step: int) -> None:
        if self._folder is None:
            return
        folder, self._folder = self._folder, None
        try:
            if self._writer is None:
                if (own := _own_folder(folder)) is None:
                    return
                from torch.utils.tensorboard import SummaryWriter

                self._writer = SummaryWriter(str(own))
                atexit.register(self._writer.close)
            for key, value in health(per_head=count_heads() <= _MAX_HEADS).items():
                self._writer.add_scalar(key, value, step)
            self._writer.flush()
            self._folder = folder
        except ImportError:
            say("nothing is written for TensorBoard: install the tensorboard package.")
        except OSError as error:
            say(f"nothing more is written for TensorBoard ({error}), and the script goes on.")


def _own_folder(folder: Path) -> Path | None:
    """Asked for at the first write, since Lightning's own launcher sets no RANK."""
    if rank := own_rank():
        return folder / f"rank-{rank}" if rank < _RANKS_THAT_WRITE else None
    return folder if rank == 0 or is_first_rank() else None
