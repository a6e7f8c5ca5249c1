"""One recorded attention call, from its inputs to its gradients."""

from __future__ import annotations

from contextlib import suppress

from torch import Tensor

from attnscope.dropout import DropoutDraw
from attnscope.forward_trace import forward_traces
from attnscope.locations import describe_exception
from attnscope.log import Json
from attnscope.recorder import Recorder
from attnscope.request import Request, enabled_backends, reduces_float32_matmul
from attnscope.scores import head_with_live_masked_rows, measure_scores
from attnscope.storage import TensorFile
from attnscope.tensors import describe


def describe_all(tensors: dict[str, Tensor]) -> dict[str, Json]:
    return {role: describe(tensor, is_mask=role == "mask") for role, tensor in tensors.items()}


def nonfinite_roles(described: dict[str, Json]) -> list[str]:
    return [role for role, facts in described.items() if "nonfinite" in facts]


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class RecordedCall:
    """Holds its tensors until backward, since only then is it known whether they are wanted."""

    def __init__(self, recorder: Recorder, site: int, request: Request) -> None:
        self._recorder = recorder
        self._held: dict[str, tuple[Tensor, int]] = {}
        self._stored: set[str] = set()
        self._kept_for: str | None = None
        self._site = site
        self._causal = bool(request.causal)
        self._files = 0
        self._draw: DropoutDraw | None = None
        self._backend: str | None = None
        self.line = recorder.sites.lines[site]
        self.id = next(recorder.call_ids)
        inputs = request.kernel_inputs()
        self.hold(inputs)
        self.inputs = describe_all(inputs)
        bad_inputs = nonfinite_roles(self.inputs)
        self._forward_is_finite = not bad_inputs
        scores = None
        if not bad_inputs:
            # Shapes that disagree are for the real call to refuse, in PyTorch's words.
            with suppress(RuntimeError, IndexError):
                scores = measure_scores(
                    inputs["q"], inputs["k"], inputs.get("mask"), request.scale, request.causal
                )
        recorder.log.write(
            "call",
            id=self.id,
            site=site,
            step=recorder.steps.current,
            device=str(inputs["q"].device),
            scale=request.scale,
            causal=self._causal,
            dropout=float(request.dropout),
            grouped=bool(request.grouped),
            enabled=enabled_backends(),
            reducedMatmul=reduces_float32_matmul(),
            tensors=self.inputs,
            scores=scores,
        )
        if bad_inputs:
            self._on_nonfinite_inputs([request.tensors[role] for role in bad_inputs])
        elif scores is not None:
            self._keep_if_routine(request, scores)
        if DropoutDraw.is_repeatable(inputs["q"].device, request.dropout):
            self._draw = DropoutDraw(inputs, float(request.dropout), self._causal)

    def _on_nonfinite_inputs(self, tensors: list[Tensor]) -> None:
        steps = self._recorder.steps
        origin: Json = {}
        if self._keep_failure("input"):
            _, origin = next(
                forward_traces(tensors, self._recorder.sites.parameter_name), (None, {})
            )
        if origin:
            self._recorder.log.write(
                "origin", step=steps.current, call=self.id, of="input", **origin
            )
        steps.note_nonfinite([self.line, origin.get("location")], is_half_gradient=False)

    def _keep_if_routine(self, request: Request, scores: Json) -> None:
        layouts = [
            (facts["dtype"], facts["shape"], facts["strides"]) for facts in self.inputs.values()
        ]
        layout = repr((layouts, request.causal, request.dropout > 0))
        has_backward = bool(request.differentiated) or request.learns_mask
        self._kept_for = self._recorder.policy.routine_reason(
            self._site, has_backward, layout, scores
        )
        self._store()

    def hold(self, tensors: dict[str, Tensor]) -> None:
        self._held.update((role, (t.detach(), _version(t))) for role, t in tensors.items())

    def release(self) -> None:
        self._held.clear()

    def on_return(self, out: Tensor, backend: str | None) -> None:
        self.hold({"out": out})
        self._backend = backend
        described = describe_all({"out": out})
        self._recorder.log.write("return", call=self.id, backend=backend, tensors=described)
        if self._forward_is_finite and nonfinite_roles(described):
            self._forward_is_finite = False
            self._keep_failure("output")
            self._recorder.steps.note_nonfinite([self.line], is_half_gradient=False)
        self._store()

    def on_backward(self, gradients: dict[str, Tensor], error: BaseException | None) -> bool:
        """Returns whether a non-finite grad_output reached a call that was finite until then."""
        steps = self._recorder.steps
        self._stored -= {"gradOut", "dq", "dk", "dv", "dbias"}
        self.hold(gradients)
        described = describe_all(gradients)
        masked_head = None
        if "mask" in self._held:
            keys = self.inputs["k"]["shape"][-2]
            masked_head = head_with_live_masked_rows(
                self._held["mask"][0], self._causal, keys, gradients["gradOut"]
            )
        self._recorder.log.write(
            "backward",
            call=self.id,
            step=steps.current,
            lossScale=steps.loss_scale,
            maskedRowsIn=masked_head,
            tensors=described,
        )
        bad = nonfinite_roles(described)
        if bad and self._forward_is_finite:
            self._on_nonfinite_gradients(arrived="gradOut" in bad)
        elif masked_head is not None and self._recorder.policy.wants_masked_rows(self._site):
            self._kept_for = self._kept_for or "masked-row"
        if error is not None:
            self.on_raise("backward", error)
        self._store()
        self.release()
        return "gradOut" in bad and self._forward_is_finite

    def on_raise(self, phase: str, error: BaseException) -> None:
        exception = describe_exception(error)
        self._recorder.log.write("raise", call=self.id, phase=phase, exception=exception)
        if phase == "forward":
            self._draw = None
        if self._recorder.policy.wants_failure("raised"):
            self._kept_for = "raised"
            self._store()

    def _on_nonfinite_gradients(self, *, arrived: bool) -> None:
        steps = self._recorder.steps
        is_half = self.inputs["q"]["dtype"] == "float16"
        if self._kept_for and (steps.loss_is_scaled or is_half):
            self._recorder.policy.start_over(self._site)
        self._keep_failure("arrived" if arrived else "born")
        if not arrived:  # an arrival is judged once the backward pass has shown its origin
            steps.note_nonfinite([self.line], is_half_gradient=is_half)

    def _keep_failure(self, kind: str) -> bool:
        wanted = self._recorder.policy.wants_failure((kind, self._recorder.steps.loss_is_scaled))
        if wanted:
            self._kept_for = "nonfinite"
            self._store()
        return wanted

    def _store(self) -> None:
        # A tensor overwritten since the call is no longer what the kernel saw.
        fresh = {
            role: tensor
            for role, (tensor, version) in self._held.items()
            if role not in self._stored and _version(tensor) == version
        }
        if self._kept_for is None or not fresh:
            return
        file = TensorFile(fresh)
        if not self._write(file, self._kept_for):
            self._recorder.log.write("over-budget", call=self.id, bytes=file.byte_count)
            self._kept_for = None
            return
        self._stored.update(fresh)
        draw, self._draw = self._draw, None
        keep = draw.keep_mask(self._backend) if draw else None
        if keep is not None:
            self._recorder.log.write("dropout", call=self.id, tensors=describe_all({"keep": keep}))
            self._write(TensorFile({"keep": keep}), self._kept_for)

    def _write(self, file: TensorFile, reason: str) -> bool:
        if not self._recorder.policy.spend(reason, file.byte_count):
            return False
        log = self._recorder.log
        name = f"call-{self.id}-{self._files}.safetensors"
        self._files += 1
        entries = file.write(log.folder / name)
        log.write("stored", call=self.id, reason=reason, file=name, tensors=entries)
        return True
