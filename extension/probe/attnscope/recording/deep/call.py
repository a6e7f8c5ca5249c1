"""One call in a deep step: each phase is logged as it ends, and judged for keeping."""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor

from attnscope.attention_call import (
    GRADIENT_ROLES,
    AttentionCall,
    Backward,
    Recovered,
    SdpaArguments,
)
from attnscope.base.fields import Json
from attnscope.capture.tensor_file import TensorFile
from attnscope.recording.deep.call_layout import CallLayout
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import CallWriter, write_finished
from attnscope.tensors.access import has_memory, leading_axes, storage_id
from attnscope.tensors.padding import only_padding
from attnscope.tensors.scores import head_with_live_masked_rows
from attnscope.tensors.statistics import nonfinite_roles
from attnscope.tensors.strides import limits_passed
from attnscope.tracing.nonfinite_saved import nonfinite_in_saved_tensors
from attnscope.tracing.provenance import Provenance
from attnscope.tracing.view_history import ViewHistory


class DeepCall:
    """Holds its tensors until backward, since only then is it known whether they are wanted."""

    def __init__(self, recorder: Recorder, site: int, call: AttentionCall) -> None:
        self._recorder, self.site, self.traits = recorder, site, call.traits
        self.line = recorder.sites.lines[site]
        record = self._record = CallRecord(site, call)
        self._writer = CallWriter(recorder, record)
        self.id = self._writer.id
        self._kept_for: str | None = None
        self._over_budget_for: str | None = None
        self._check_backward, self._late_facts = call.check_backward, call.late_facts
        self._has_backward = bool(call.differentiated)
        self._has_returned = self._has_extras = False
        self._saved = [tensor.detach() for tensor in call.saved]
        self._writes_before = recorder.tracer.writes.count
        self._overwritten: Json | None = None
        self._provenance = Provenance(recorder.tracer.lineages, call)
        self._layout = CallLayout(recorder, site, self.id, call)
        self.may_fail_in_backward = self._layout.may_fail_in_backward
        self._incoming: Tensor | None = None
        self._empties_before = 0

        record.note_versions(record.inputs)
        self.inputs, scores = self._writer.write_call()
        bad_inputs = nonfinite_roles(self.inputs)
        self._forward_is_finite = not bad_inputs
        if bad_inputs:
            self._on_nonfinite_inputs(call, bad_inputs)
        elif scores is not None:
            self._keep_if_routine(call, scores)
        limits = limits_passed(record.inputs.values())
        self._keep_if_novel((call.novelty, self.may_fail_in_backward, limits))

    @property
    def is_kept(self) -> bool:
        return self._kept_for is not None

    def _hold(self, results: dict[str, Tensor]) -> None:
        self._record.results.update((role, each.detach()) for role, each in results.items())
        self._record.note_versions({role: self._record.results[role] for role in results})

    def _readable_inputs(self) -> dict[str, Tensor]:
        return {role: each for role, each in self._record.inputs.items() if has_memory(each)}

    def _keep_if_novel(self, trait: Hashable) -> None:
        if self._recorder.policy.is_novel(self.site, trait):
            self._kept_for = self._kept_for or "new-layout"
            self._store()

    def _on_nonfinite_inputs(self, call: AttentionCall, roles: list[str]) -> None:
        steps = self._recorder.steps
        sources = [source.tensor for source in map(call.source_of, roles) if source]
        tensors = sources + (call.saved if "mask" in roles else [])
        found: Json = {}
        if self._keep_failure("input"):
            origin = self._recorder.tracer.nonfinite_results.first_among(tensors)
            traces = nonfinite_in_saved_tensors(tensors, self._recorder.sites.parameter_name)
            found = origin or next(traces, (None, {}))[1]
        if found:
            self._recorder.log.write(
                "origin", step=steps.current, call=self.id, of="input", **found
            )
        steps.note_nonfinite("input", [self.line, found.get("location")], is_half=False)

    def _keep_if_routine(self, call: AttentionCall, scores: Json) -> None:
        layouts = [
            (facts["dtype"], facts["shape"], facts["strides"]) for facts in self.inputs.values()
        ]
        switches = (
            call.facts.get("evaluating"),
            call.facts.get("declared", {}).get("causal"),
        )
        layout = repr((layouts, call.causal, call.dropout > 0, switches))
        policy, has_backward = self._recorder.policy, bool(call.differentiated)
        self._kept_for = policy.routine_reason(
            self.site, has_backward, layout, scores, "mask" in self.inputs
        )
        if self._recorder.keeps_every_call:
            self._kept_for = self._kept_for or "compared"
        if self._kept_for is None and policy.wants_later_layout(self.site, has_backward, layout):
            # The output is about the size of q, and each tensor may get a gradient.
            held = self._record.inputs
            byte_count = TensorFile(held).byte_count + held["q"].nbytes
            if policy.reserve_for_layout(self.site, byte_count * (1 + has_backward)):
                self._kept_for = "new-layout"
                self._record.recover = call.recover and policy.timed(call.recover)
                self._check_backward = self._check_backward and policy.timed(self._check_backward)
            else:
                self._recorder.log.write("over-budget", call=self.id)
        self._store()

    def restore(self, inputs: dict[str, Tensor], call: AttentionCall) -> None:
        """A checkpoint has computed the call's inputs again."""
        record = self._record
        record.replace_tensors(inputs, record.intact(record.results))
        record.note_versions(record.tensors)
        record.recover, self._check_backward = call.recover, call.check_backward

    def as_sdpa(self) -> SdpaArguments | None:
        """None if scaled_dot_product_attention cannot compute the same."""
        record, inputs = self._record, self._readable_inputs()
        recovered = None if self._has_returned or not record.recover else record.recover(None)
        if recovered is None:
            is_same = self.traits.uses_sdpa_backends and "variant" not in record.facts
            recovered = Recovered({})
        else:
            is_same = not recovered.facts.keys() & {"softCap", "isOpaque"}
        scale = {**record.facts, **recovered.facts}["scale"]
        arguments = SdpaArguments({**inputs, **recovered.tensors}, scale, record.facts["causal"])
        return arguments if is_same else None

    def release(self) -> None:
        # A call over the budget has stored nothing yet, and a checkpoint recomputes only inputs.
        out = self._record.results.get("out") if self._over_budget_for else None
        self._record.replace_tensors({}, {})
        if out is not None and has_memory(out):
            self._hold({"out": out})
        self._saved = []
        self._record.recover = self._check_backward = self._incoming = None
        self._record.modify_scores = None

    def on_return(self, returned: Tensor, out: Tensor, backend: str | None) -> None:
        """`out` is what was `returned`, arranged."""
        self._hold({"out": out})
        self._provenance.pass_on(returned, out)
        self._layout.on_return(returned)
        self._record.backend, self._has_returned = backend, True
        self._recorder.heads.measure_weights(self._record, has_backward=self._has_backward)
        if nonfinite_roles(self._writer.write_return()) and self._forward_is_finite:
            self._forward_is_finite = False
            self._keep_failure("output")
            self._recorder.steps.note_nonfinite("output", [self.line], is_half=False)
        self._store()
        if not (self._has_backward and self._forward_is_finite):
            self._store_cut()

    def zero_gradients(self, roles: list[str]) -> dict[str, Tensor]:
        """In place of gradients that are None."""
        inputs = self._readable_inputs().items()
        return {GRADIENT_ROLES[role]: torch.zeros_like(t) for role, t in inputs if role in roles}

    def before_backward(self, incoming: Tensor, history: ViewHistory) -> None:
        """Looks for writes to the call's tensors now, since later ones are the kernel's own."""
        roles = {storage_id(tensor): "saved" for tensor in self._saved}
        roles.update((storage_id(tensor), role) for role, tensor in self._record.tensors.items())
        write = self._recorder.tracer.writes.first_to(roles, self._writes_before)
        self._overwritten = write and {"role": roles[write.storage], **write.describe()}
        self._incoming = incoming
        self._empties_before = self._recorder.tracer.empties_in_backward
        self._layout.on_arrival(history)

    def note_trials(self, trials: list[Json] | None) -> None:
        self._layout.note_trials(trials)

    def on_backward(
        self, gradients: dict[str, Tensor], error: BaseException | None, *, has_others: bool
    ) -> bool:
        """Returns whether a gradient is non-finite in a call that was finite until then."""
        self._hold(gradients)
        self._recorder.heads.measure_gradients(self.site, gradients)
        masked_head = None
        if (mask := self._readable_inputs().get("mask")) is not None:
            causal, keys = self._record.facts["causal"], self.inputs["k"]["shape"][-2]
            masked_head = head_with_live_masked_rows(mask, causal, keys, gradients["gradOut"])
        described = self._writer.write_backward(
            gradients,
            maskedRowsIn=masked_head,
            overwritten=self._overwritten,
            hasOtherGradients=has_others or None,
        )
        bad = nonfinite_roles(described)
        if bad and self._forward_is_finite:
            self._on_nonfinite_gradients(arrived="gradOut" in bad)
        elif masked_head is not None and self._recorder.policy.wants_masked_rows(self.site):
            self._kept_for = self._kept_for or "masked-row"
        if error is not None:
            self.on_raise("backward", error)
        # Autograd and PyTorch's own kernels take a gradient with any strides.
        if self.traits.may_assume_strides:
            self._keep_if_novel(("gradient", self._layout.gradient_pattern))
        self._store()
        if self._kept_for and self._forward_is_finite and "gradOut" not in bad:
            self._run_experiments(gradients, has_failed=bool(bad) or error is not None)
        self._store_cut()
        self.release()
        return bool(bad) and self._forward_is_finite

    def _run_experiments(self, gradients: dict[str, Tensor], *, has_failed: bool) -> None:
        if self._check_backward is None or self._incoming is None:
            return
        allocates = self._recorder.tracer.empties_in_backward > self._empties_before
        strides = self._layout.out_strides
        backward = Backward(gradients, self._incoming, strides, has_failed, allocates)
        errors, trials = self._check_backward(backward)
        if errors:
            self._recorder.log.write("slopes", call=self.id, roles=errors)
        self.note_trials(trials)
        self._layout.write()

    def on_raise(self, phase: str, error: BaseException) -> None:
        self._writer.write_raise(phase, error)
        if self._recorder.policy.wants_failure("raised"):
            self._kept_for = "raised"
        # Even if the call is not kept, since this exception may be the one that ends the script.
        self._layout.write()
        self._store()

    def _on_nonfinite_gradients(self, *, arrived: bool) -> None:
        steps = self._recorder.steps
        is_half = self.inputs["q"]["dtype"] == "float16"
        if self._kept_for and (steps.loss_is_scaled or is_half):
            self._recorder.policy.start_over(self.site)
        self._keep_failure("arrived" if arrived else "born")
        if not arrived:  # a NaN in grad_output is judged once its origin is known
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
        if not self._writer.store(self._record.intact(self._record.tensors), self._kept_for):
            self._over_budget_for, self._kept_for = self._kept_for, None
        elif self._has_returned and not self._has_extras:
            self._store_extras(self._kept_for)

    def _store_cut(self) -> None:
        """Stores the worst head of a call that was over the budget."""
        reason, self._over_budget_for = self._over_budget_for, None
        if reason is None:
            return
        part = self._record.copy()
        if "out" in part.results and self._record.intact(part.inputs).keys() == self.inputs.keys():
            part.cut_down()
        if part.cut is not None:
            write_finished(self._recorder, part, reason, cut_from=self.id)

    def _store_extras(self, reason: str) -> None:
        self._has_extras = True
        recorder, more = self._recorder, {}
        leading = leading_axes(self.inputs["q"]["shape"], self.inputs["k"]["shape"])
        if (tokens := self._provenance.tokens(leading)) is not None:
            more["tokens"] = tokens if recorder.settings.keeps_tokens else only_padding(tokens)
        self._writer.store(self._writer.write_recovered(more), reason)
        log, call, provenance, late_facts = (
            recorder.log,
            self.id,
            self._provenance,
            self._late_facts,
        )
        ids = {}
        if recorder.settings.keeps_tokens:
            recorder.token_texts.find_tokenizers()
            for name, role in (("queryTokens", "q"), ("keyTokens", "k")):
                found = provenance.token_ids(role, leading)
                ids[name] = None if found is None else found.to("cpu", copy=True)

        def write() -> None:
            facts = {**provenance.describe(), **late_facts()}
            texts = {name: recorder.token_texts.describe(each) for name, each in ids.items()}
            log.write("provenance", call=call, **facts, **texts)

        recorder.postpone(write)
