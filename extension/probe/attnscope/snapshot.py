"""A call that is logged all at once, after it has run."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from attnscope.cutting import Cut, can_cut, norms_by_head, worst_cut
from attnscope.form import Form, circumstances
from attnscope.held import HeldTensors
from attnscope.layouts import describe_environment
from attnscope.log import Json, present
from attnscope.model_call import ModelCall
from attnscope.recorder import Recorder
from attnscope.storage import TensorFile
from attnscope.tensors import describe_all, nonfinite_roles, version_of, without_broadcast


class Snapshot:
    """Most are dropped unread, so reading the call's arguments waits until it is needed."""

    def __init__(self, site: int, order: int, read: Callable[[], Form]) -> None:
        self.site = site
        # Of the calls in forward.
        self.order = order
        self.backend: str | None = None
        # `out`, `gradOut` and the gradients.
        self.results: dict[str, Tensor] = {}
        self.cut: Cut | None = None
        self.model_call: ModelCall | None = None
        # Whether its graph has gone, with no backward.
        self.is_abandoned: Callable[[], bool] = bool
        # It has no graph, so nothing keeps the script from writing to its tensors.
        self.is_inference = False
        # Inputs that are views of weights, whose memory FSDP frees after each pass.
        self.weights: list[Tensor] = []
        self._versions: list[tuple[Tensor, int]] = []
        # Of its mask, and whatever else it holds that is not the size of q or k.
        self.other_bytes = 0
        self._form: Form | Callable[[], Form] = read

    @property
    def form(self) -> Form:
        if not isinstance(self._form, Form):
            self._form = self._form()
        return self._form

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.form.inputs, **self.results}

    def note_versions(self, *tensors: Tensor) -> None:
        self._versions = [(each, version_of(each)) for each in tensors]

    @property
    def is_intact(self) -> bool:
        return all(version_of(each) == version for each, version in self._versions)

    def copy_tensors(self) -> None:
        inputs = {role: without_broadcast(t).clone() for role, t in self.form.inputs.items()}
        inputs = {role: t.expand(self.form.inputs[role].shape) for role, t in inputs.items()}
        self._form = self.form._replace(inputs=inputs)
        self.results = {role: tensor.clone() for role, tensor in self.results.items()}
        self._versions = []

    def cut_down(self, norms: dict[str, Tensor] | None = None) -> None:
        tensors = self.tensors
        if self.cut is None and can_cut(tensors, self.form.facts):
            self.cut = worst_cut(tensors, norms or norms_by_head(tensors))
            self._form = self.form._replace(inputs=self.cut.of(self.form.inputs))
            self.results, self._versions = self.cut.of(self.results), []


def write_snapshot(
    recorder: Recorder, snapshot: Snapshot, reason: str | None, *, whole: int | None = None
) -> int:
    """Keeps its tensors if there is a `reason`. `whole` is the logged call that it is cut from."""
    log, step, call = recorder.log, recorder.steps.current, next(recorder.call_ids)
    if reason and not recorder.policy.affords(reason, TensorFile(snapshot.tensors).byte_count):
        snapshot.cut_down()
    form, cut, results = snapshot.form, snapshot.cut, dict(snapshot.results)
    inputs = describe_all(form.inputs)
    device = form.inputs["q"].device
    recorder.write_once("environment", **describe_environment(device))
    log.write(
        "call",
        id=call,
        site=snapshot.site,
        step=step,
        tensors=inputs,
        scores=None if nonfinite_roles(inputs) else form.scores(),
        cut=cut and present({**cut.describe(), "of": whole}),
        **circumstances(device),
        **form.facts,
    )
    if "out" in results:
        out = describe_all({"out": results.pop("out")})
        log.write("return", call=call, backend=snapshot.backend, tensors=out)
    if "gradOut" in results:
        scale = recorder.steps.loss_scale
        log.write("backward", call=call, step=step, lossScale=scale, tensors=describe_all(results))
    if reason:
        recovered, facts = _recover(snapshot)
        if recovered or facts:
            log.write("recovered", call=call, tensors=describe_all(recovered), **facts)
        HeldTensors(recorder, call).write(
            {**snapshot.tensors, **recovered}, reason, is_cut=bool(cut)
        )
    return call


def _recover(snapshot: Snapshot) -> tuple[dict[str, Tensor], Json]:
    recover, cut = snapshot.form.recover, snapshot.cut
    recovered = recover(snapshot.backend) if recover else None
    if recovered is None:
        return {}, {}
    return cut.of(recovered.tensors) if cut else recovered.tensors, recovered.facts
