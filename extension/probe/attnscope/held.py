"""One call's tensors, from when they appear until they are stored or let go."""

from __future__ import annotations

from torch import Tensor

from attnscope.log import Json
from attnscope.recorder import Recorder
from attnscope.storage import TensorFile
from attnscope.tensors import has_memory, storage_id, version_of


class HeldTensors:
    def __init__(self, recorder: Recorder, call: int) -> None:
        self._recorder, self._call = recorder, call
        self._tensors: dict[str, tuple[Tensor, int]] = {}
        self._stored: set[str] = set()
        self._files = 0
        self._writes_before = recorder.follower.writes.count

    def hold(self, tensors: dict[str, Tensor]) -> None:
        if "gradOut" in tensors:  # a later backward replaces the first's
            self._stored -= tensors.keys()
        self._tensors.update((role, (t.detach(), version_of(t))) for role, t in tensors.items())

    def get(self, role: str) -> Tensor | None:
        tensor = self._tensors[role][0] if role in self._tensors else None
        return tensor if tensor is not None and has_memory(tensor) else None

    def clear(self) -> None:
        self._tensors.clear()

    def first_write(self, others: list[Tensor]) -> Json | None:
        """To these tensors or the others, since the call."""
        roles = {storage_id(tensor): "saved" for tensor in others}
        roles.update((storage_id(tensor), role) for role, (tensor, _) in self._tensors.items())
        write = self._recorder.follower.writes.first_to(roles, self._writes_before)
        return None if write is None else {"role": roles[write.storage], **write.describe()}

    def intact(self) -> dict[str, Tensor]:
        """A tensor overwritten since the call is no longer what the kernel saw."""
        held = self._tensors.items()
        return {role: tensor for role, (tensor, version) in held if version_of(tensor) == version}

    def store(self, reason: str) -> bool:
        """Writes those that are new. False if they are over the budget."""
        fresh = {role: t for role, t in self.intact().items() if role not in self._stored}
        fits = not fresh or self.write(fresh, reason)
        self._stored.update(fresh if fits else ())
        return fits

    def write(self, tensors: dict[str, Tensor], reason: str, *, is_cut: bool = False) -> bool:
        file, log = TensorFile(tensors), self._recorder.log
        if not log.is_open:
            return True
        if not self._recorder.policy.spend(reason, file.byte_count, is_cut=is_cut):
            log.write("over-budget", call=self._call)
            return False
        name = f"call-{self._call}-{self._files}.safetensors"
        self._files += 1
        try:
            entries = file.write(log.folder / name)
        except OSError:
            # On a full disk, the log and the script need the room more.
            (log.folder / name).unlink(missing_ok=True)
            raise
        log.write("stored", call=self._call, reason=reason, file=name, tensors=entries)
        return True
