"""One recorded attention call, from its inputs to its gradients."""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor

from attnscope.call_layout import CallLayout
from attnscope.cutting import can_cut
from attnscope.following.trails import Trail
from attnscope.form import Form, circumstances, form_of
from attnscope.forward_trace import forward_traces
from attnscope.held import HeldTensors
from attnscope.layouts import limits_passed
from attnscope.locations import describe_exception
from attnscope.log import Json
from attnscope.padding import only_padding
from attnscope.provenance import Provenance
from attnscope.recorder import Recorder
from attnscope.request import GRADIENT_ROLES, Backward, Recovered, Request, StandIn
from attnscope.scores import head_with_live_masked_rows
from attnscope.snapshot import Snapshot, write_snapshot
from attnscope.storage import TensorFile
from attnscope.tensors import describe_all, leading_axes, nonfinite_roles

# Autograd and PyTorch's own kernels take a gradient with any strides.
_MAY_MISREAD = ("kernel", "flash-attn", "xformers")


class RecordedCall:
    """Holds its tensors until backward, since only then is it known whether they are wanted."""

    def __init__(self, recorder: Recorder, site: int, request: Request) -> None:
        self._recorder = recorder
        self.id = next(recorder.call_ids)
        self._held = HeldTensors(recorder, self.id)
        self._kept_for: str | None = None
        self._scale, self._causal = request.scale, request.causal
        self._recover, self._examine = request.recover, request.examine
        self._late_facts = request.late_facts
        self._has_returned = self._has_extras = False
        self._saved = [tensor.detach() for tensor in request.saved]
        self._overwritten: Json | None = None
        self._provenance = Provenance(recorder.follower.lineages, request)
        self._layout = CallLayout(recorder, site, self.id, request)
        self.is_backward_in_doubt = self._layout.is_backward_in_doubt
        self._incoming: Tensor | None = None
        self._empties_before = 0
        self._is_plain_sdpa = request.kind == "sdpa" and "variant" not in request.facts
        self.site, self.kind = site, request.kind
        self._backend: str | None = None
        self.line = recorder.sites.lines[site]
        form = form_of(request)
        inputs, self._facts = form.inputs, form.facts
        self._over_budget_for: str | None = None
        self._has_backward = bool(request.differentiated)
        self._held.hold(inputs)
        self.inputs = describe_all(inputs)
        bad_inputs = nonfinite_roles(self.inputs)
        self._forward_is_finite = not bad_inputs
        scores = None if bad_inputs else form.scores()
        recorder.log.write(
            "call",
            id=self.id,
            site=site,
            step=recorder.steps.current,
            tensors=self.inputs,
            scores=scores,
            **circumstances(inputs["q"].device),
            **form.facts,
        )
        if bad_inputs:
            self._on_nonfinite_inputs(request, bad_inputs)
        elif scores is not None:
            self._keep_if_routine(request, scores)
        self._keep_if_novel(
            (request.novelty, self.is_backward_in_doubt, limits_passed(inputs.values()))
        )

    def _keep_if_novel(self, trait: Hashable) -> None:
        if self._recorder.policy.is_novel(self.site, trait):
            self._kept_for = self._kept_for or "new-layout"
            self._store()

    def _on_nonfinite_inputs(self, request: Request, roles: list[str]) -> None:
        steps = self._recorder.steps
        sources = [source.tensor for source in map(request.source_of, roles) if source]
        tensors = sources + (request.saved if "mask" in roles else [])
        origin: Json = {}
        if self._keep_failure("input"):
            birth = self._recorder.follower.births.first_among(tensors)
            traces = forward_traces(tensors, self._recorder.sites.parameter_name)
            origin = birth or next(traces, (None, {}))[1]
        if origin:
            self._recorder.log.write(
                "origin", step=steps.current, call=self.id, of="input", **origin
            )
        steps.note_nonfinite("input", [self.line, origin.get("location")], is_half=False)

    def _keep_if_routine(self, request: Request, scores: Json) -> None:
        layouts = [
            (facts["dtype"], facts["shape"], facts["strides"]) for facts in self.inputs.values()
        ]
        switches = (
            request.facts.get("evaluating"),
            request.facts.get("declared", {}).get("causal"),
        )
        layout = repr((layouts, request.causal, request.dropout > 0, switches))
        policy, has_backward = self._recorder.policy, bool(request.differentiated)
        self._kept_for = policy.routine_reason(
            self.site, has_backward, layout, scores, "mask" in self.inputs
        )
        if self._kept_for is None and policy.wants_later_layout(self.site, has_backward, layout):
            # The output is about the size of q, and each tensor may get a gradient.
            held = self._held.intact()
            byte_count = TensorFile(held).byte_count + held["q"].nbytes
            if policy.grants_layout(self.site, byte_count * (1 + has_backward)):
                self._kept_for = "new-layout"
                self._recover = self._recover and policy.timed(self._recover)
                self._examine = self._examine and policy.timed(self._examine)
            else:
                self._recorder.log.write("over-budget", call=self.id)
        self._store()

    def restore(self, inputs: dict[str, Tensor], request: Request) -> None:
        """A checkpoint has computed the call's inputs again."""
        self._held.hold(inputs)
        self._recover, self._examine = request.recover, request.examine

    def stand_in(self) -> StandIn:
        """The call as scaled_dot_product_attention would take it."""
        inputs = {role: t for role in GRADIENT_ROLES if (t := self._held.get(role)) is not None}
        recovered = None if self._has_returned or not self._recover else self._recover(None)
        if recovered is None:
            return StandIn(self.site, inputs, self._scale, self._causal, self._is_plain_sdpa)
        is_same = not recovered.facts.keys() & {"softCap", "isOpaque"}
        scale = recovered.facts.get("scale", self._scale)
        return StandIn(self.site, {**inputs, **recovered.tensors}, scale, self._causal, is_same)

    def release(self) -> None:
        # A call that waits to be cut has stored nothing, and a checkpoint restores only inputs.
        out = self._held.get("out") if self._over_budget_for else None
        self._held.clear()
        if out is not None:
            self._held.hold({"out": out})
        self._saved = []
        self._recover = self._examine = self._incoming = None

    def on_return(self, returned: Tensor, out: Tensor, backend: str | None) -> None:
        """`out` is what was `returned`, arranged."""
        self._held.hold({"out": out})
        self._provenance.pass_on(returned, out)
        self._layout.on_return(returned)
        self._backend, self._has_returned = backend, True
        described = describe_all({"out": out})
        self._recorder.log.write("return", call=self.id, backend=backend, tensors=described)
        if self._forward_is_finite and nonfinite_roles(described):
            self._forward_is_finite = False
            self._keep_failure("output")
            self._recorder.steps.note_nonfinite("output", [self.line], is_half=False)
        self._store()
        if not (self._has_backward and self._forward_is_finite):
            self._store_cut()

    def zero_gradients(self, roles: list[str]) -> dict[str, Tensor]:
        """What a gradient of None comes to."""
        held = {GRADIENT_ROLES[role]: self._held.get(role) for role in roles}
        return {role: torch.zeros_like(t) for role, t in held.items() if t is not None}

    def before_backward(self, incoming: Tensor, trail: Trail) -> None:
        """Later writes are the kernel's own."""
        self._overwritten = self._held.first_write(self._saved)
        self._incoming = incoming
        self._empties_before = self._recorder.follower.empties_in_backward
        self._layout.on_arrival(trail)

    def note_trials(self, trials: list[Json] | None) -> None:
        self._layout.note_trials(trials)

    def on_backward(self, gradients: dict[str, Tensor], error: BaseException | None) -> bool:
        """Returns whether a gradient is non-finite in a call that was finite until then."""
        steps = self._recorder.steps
        self._held.hold(gradients)
        described = describe_all(gradients)
        masked_head = None
        if (mask := self._held.get("mask")) is not None:
            keys = self.inputs["k"]["shape"][-2]
            masked_head = head_with_live_masked_rows(mask, self._causal, keys, gradients["gradOut"])
        self._recorder.log.write(
            "backward",
            call=self.id,
            step=steps.current,
            lossScale=steps.loss_scale,
            maskedRowsIn=masked_head,
            overwritten=self._overwritten,
            tensors=described,
        )
        bad = nonfinite_roles(described)
        if bad and self._forward_is_finite:
            self._on_nonfinite_gradients(arrived="gradOut" in bad)
        elif masked_head is not None and self._recorder.policy.wants_masked_rows(self.site):
            self._kept_for = self._kept_for or "masked-row"
        if error is not None:
            self.on_raise("backward", error)
        if self.kind in _MAY_MISREAD:
            self._keep_if_novel(("gradient", self._layout.gradient_pattern))
        self._store()
        if self._kept_for and self._forward_is_finite and "gradOut" not in bad:
            self._run_experiments(gradients, has_failed=bool(bad) or error is not None)
        self._store_cut()
        self.release()
        return bool(bad) and self._forward_is_finite

    def _run_experiments(self, gradients: dict[str, Tensor], *, has_failed: bool) -> None:
        if self._examine is None or self._incoming is None:
            return
        allocates = self._recorder.follower.empties_in_backward > self._empties_before
        strides = self._layout.out_strides
        backward = Backward(gradients, self._incoming, strides, has_failed, allocates)
        slopes, trials = self._examine(backward)
        if slopes:
            self._recorder.log.write("slopes", call=self.id, roles=slopes)
        self.note_trials(trials)
        self._layout.write()

    def on_raise(self, phase: str, error: BaseException) -> None:
        exception = describe_exception(error)
        self._recorder.log.write("raise", call=self.id, phase=phase, exception=exception)
        if self._recorder.policy.wants_failure("raised"):
            self._kept_for = "raised"
        # However many the script has caught, this one may end it.
        self._layout.write()
        self._store()

    def _on_nonfinite_gradients(self, *, arrived: bool) -> None:
        steps = self._recorder.steps
        is_half = self.inputs["q"]["dtype"] == "float16"
        if self._kept_for and (steps.loss_is_scaled or is_half):
            self._recorder.policy.start_over(self.site)
        self._keep_failure("arrived" if arrived else "born")
        if not arrived:  # an arrival is judged once the backward pass has shown its origin
            steps.note_nonfinite("born", [self.line], is_half=is_half)

    def _keep_failure(self, kind: str) -> bool:
        wanted = self._recorder.policy.wants_failure((kind, self._recorder.steps.loss_is_scaled))
        if wanted:
            self._kept_for = "nonfinite"
            self._store()
        return wanted

    def _store(self) -> None:
        if self._kept_for is not None or self._layout.is_written:
            self._layout.write()
        if self._kept_for is None:
            return
        if not self._held.store(self._kept_for):
            self._over_budget_for, self._kept_for = self._kept_for, None
        elif self._has_returned and not self._has_extras:
            self._store_extras(self._kept_for)

    def _store_cut(self) -> None:
        """Left until it is known which head is the worst."""
        reason, self._over_budget_for = self._over_budget_for, None
        held = self._held.intact()
        if reason is None or "out" not in held or not can_cut(held, self._facts):
            return
        inputs = {role: held.pop(role) for role in self.inputs if role in held}
        if inputs.keys() == self.inputs.keys():
            snapshot = Snapshot(self.site, 0, lambda: Form(self._facts, inputs, self._recover))
            snapshot.backend, snapshot.results = self._backend, held
            snapshot.cut_down()
            write_snapshot(self._recorder, snapshot, reason, whole=self.id)

    def _store_extras(self, reason: str) -> None:
        self._has_extras = True
        log = self._recorder.log
        recovered = (self._recover and self._recover(self._backend)) or Recovered({})
        leading = leading_axes(self.inputs["q"]["shape"], self.inputs["k"]["shape"])
        if (tokens := self._provenance.tokens(leading)) is not None:
            keeps_tokens = self._recorder.settings.keeps_tokens
            recovered.tensors["tokens"] = tokens if keeps_tokens else only_padding(tokens)
        if recovered.tensors or recovered.facts:
            described = describe_all(recovered.tensors)
            log.write("recovered", call=self.id, tensors=described, **recovered.facts)
        if recovered.tensors:
            self._held.write(recovered.tensors, reason)
        call, provenance, late_facts = self.id, self._provenance, self._late_facts
        self._recorder.postpone(
            lambda: log.write("provenance", call=call, **provenance.describe(), **late_facts())
        )
