"""Writes a call's events and tensors. This is the only writer, for deep and light steps."""

from __future__ import annotations

from torch import Tensor

from attnscope.attention_call import Recovered
from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_exception
from attnscope.capture.tensor_file import TensorFile
from attnscope.recording.environment import describe_environment, describe_switches
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.statistics import describe_all, nonfinite_roles

Described = dict[str, Json]


class CallWriter:
    def __init__(self, recorder: Recorder, record: CallRecord) -> None:
        self._recorder, self._record = recorder, record
        self.id = next(recorder.call_ids)
        self._stored: set[str] = set()
        self._files = 0

    def write_call(self, cut_from: int | None = None) -> tuple[Described, Json | None]:
        """Returns the inputs and the scores, as they were logged."""
        recorder, record = self._recorder, self._record
        inputs, device = describe_all(record.inputs), record.inputs["q"].device
        scores = None if nonfinite_roles(inputs) else record.scores()
        recorder.write_once("environment", **describe_environment(device))
        recorder.log.write(
            "call",
            id=self.id,
            site=record.site,
            step=recorder.steps.current,
            tensors=inputs,
            scores=scores,
            cut=record.cut and present({**record.cut.describe(), "of": cut_from}),
            device=str(device),
            **describe_switches(),
            **record.facts,
        )
        return inputs, scores

    def write_return(self) -> Described:
        out = describe_all({"out": self._record.results["out"]})
        self._write("return", backend=self._record.backend, tensors=out)
        return out

    def write_backward(self, gradients: dict[str, Tensor], **fields: object) -> Described:
        self._stored -= gradients.keys()  # a later backward replaces the first's
        steps, tensors = self._recorder.steps, describe_all(gradients)
        scale = steps.loss_scale
        self._write("backward", step=steps.current, lossScale=scale, tensors=tensors, **fields)
        return tensors

    def write_raise(self, phase: str, error: BaseException) -> None:
        self._write("raise", phase=phase, exception=describe_exception(error))

    def write_recovered(self, more: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        """Finds what is too costly to find for every call. Returns its tensors, to be stored."""
        record = self._record
        found = (record.recover and record.recover(record.backend)) or Recovered({})
        tensors = {
            **(record.cut.of(found.tensors) if record.cut else found.tensors),
            **(more or {}),
        }
        if tensors or found.facts:
            self._write("recovered", tensors=describe_all(tensors), **found.facts)
        return tensors

    def store(self, tensors: dict[str, Tensor], reason: str) -> bool:
        """Those that are not stored yet. False if they are over the budget."""
        new = {role: each for role, each in tensors.items() if role not in self._stored}
        log = self._recorder.log
        if not (new and log.is_open):
            return True
        file, is_cut = TensorFile(new), self._record.cut is not None
        if not self._recorder.policy.spend(reason, file.byte_count, is_cut=is_cut):
            self._write("over-budget")
            return False
        name = f"call-{self.id}-{self._files}.safetensors"
        self._files += 1
        try:
            entries = file.write(log.folder / name)
        except OSError:
            # On a full disk, the log and the script need the room more.
            (log.folder / name).unlink(missing_ok=True)
            raise
        self._write("stored", reason=reason, file=name, tensors=entries)
        self._stored.update(new)
        return True

    def _write(self, event: str, **fields: object) -> None:
        self._recorder.log.write(event, call=self.id, **fields)


def write_finished(
    recorder: Recorder, record: CallRecord, reason: str | None, *, cut_from: int | None = None
) -> CallWriter:
    """Logs a call that has run, and stores its tensors if there is a `reason` to."""
    if reason and not recorder.policy.fits_budget(reason, TensorFile(record.tensors).byte_count):
        record.cut_down()
    writer = CallWriter(recorder, record)
    writer.write_call(cut_from)
    if "out" in record.results:
        writer.write_return()
    if "gradOut" in record.results:
        writer.write_backward({role: t for role, t in record.results.items() if role != "out"})
    if reason:
        writer.store({**record.tensors, **writer.write_recovered()}, reason)
    return writer


def write_failure(
    recorder: Recorder, site: int, phase: str, error: BaseException, **fields: object
) -> None:
    step, exception = recorder.steps.current, describe_exception(error)
    recorder.log.write("failure", site=site, step=step, phase=phase, exception=exception, **fields)
