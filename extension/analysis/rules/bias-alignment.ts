/** Memory-efficient kernels load a bias 16 bytes at a time, so each of its rows must start on a boundary. */
import type { Call, TensorSource } from '../../capture/capture';
import { AS_PADDED, lastOf } from '../../common/layouts';
import { tuple } from '../../model/format';
import {
  alignmentOf,
  bytesOf,
  misalignedAxes,
  paddedWidth,
  type Placement,
} from '../../model/strides';
import type { TracedTensor } from '../../protocol/layouts';
import { axisName, operationName } from '../../text/names';
import { outlookOf, ownBackends } from '../read/backends';
import { CallReader } from '../read/call-reader';
import { isReplayable } from '../read/head-group';
import { ranThrough, tensorIn, trialIn } from '../read/layouts';
import type { LayoutClaim, LayoutSubject } from './cause';
import { editAt } from './edits';
import { strideFigure } from './stride-mismatch/wording';
import { figure, related } from './wording';

const COMPLAINT = /attn_bias\.stride\(-2\) %|attn_bias is not correctly aligned/;

export function biasRefused(subject: LayoutSubject): LayoutClaim | undefined {
  const { layout, call, failure, gpu } = subject;
  const trial = trialIn(layout, 'padded-bias');
  if (failure && COMPLAINT.test(failure.exception.message)) {
    // The library lists every reason, and another may be the one that decides.
    const claim =
      trial && !ranThrough(trial)
        ? undefined
        : claimOf(subject, `${libraryOf(call)} refuses the bias`);
    const change =
      "the bias sliced from a padded one and the call made again in the script's process";
    const proof = {
      change,
      measure: 'its result',
      before: 'an exception',
      after: 'finite gradients',
    };
    return claim && { ...claim, isCrash: true, prove: () => trial && proof };
  }
  if (!call || call.raised || !gpu) return undefined;
  const backends = ownBackends(call, gpu);
  const isStopped = backends.every(({ verdict }) => ['refuses', 'fails'].includes(verdict.state));
  const backend = backends.find(({ verdict }) => {
    const stops = verdict.breaches.filter(({ effect }) => effect !== 'copies');
    return (
      stops.length > 0 &&
      stops.every(({ rule }) => rule.startsWith('bias-') && rule.includes('align'))
    );
  });
  if (!backend || !(isStopped || backend.isPicked)) return undefined;
  const claim = claimOf(
    subject,
    `predicted, not run: on ${gpu.name}, ${backend.name} refuses the bias`,
  );
  return (
    claim && { ...claim, severity: 'warning', predicted: { backend: backend.id, gpu: gpu.name } }
  );
}

export function biasWouldBeCopied(subject: LayoutSubject): LayoutClaim | undefined {
  const { call, layout, source } = subject;
  const [bias, traced] = [call?.tensors.mask, tensorIn(layout, 'mask')];
  if (call?.kind !== 'sdpa' || call.raised || !bias || !traced || bias.dtype === 'bool')
    return undefined;
  if (steppedAxes(bias).length === 0 || bias.strides.at(-1) !== 1) return undefined;
  const gpu = outlookOf(subject)?.gpu;
  const isCopied =
    call.backend === 'efficient' ||
    ownBackends(call, gpu).some(
      ({ verdict, isSwitchedOff }) =>
        !isSwitchedOff &&
        (verdict.nearest ?? verdict).state === 'takes' &&
        (verdict.nearest ?? verdict).breaches.some(({ rule }) => rule === 'bias-alignment'),
    );
  // A mask that only hides keys is rebuilt for every batch anyway.
  if (!isCopied || !(undoingOf(traced) ?? carriesValues(call, source))) return undefined;
  const outcome =
    "nothing fails here, but on a GPU PyTorch's efficient backend pads a copy of the bias in every call, and xformers refuses it";
  const claim = claimOf(subject, outcome);
  return claim && { ...claim, severity: 'note' };
}

function libraryOf(call: Call | undefined): string {
  return call?.kind === 'xformers' ? 'xformers' : 'the kernel';
}

function steppedAxes(bias: Placement): number[] {
  return misalignedAxes(bias).filter((axis) => bias.shape[axis] > 1);
}

/** A mask has two values, whatever the second is. */
function carriesValues(call: Call, source: TensorSource): boolean {
  if (call.learned?.includes('mask')) return true;
  if (!isReplayable(call)) return false;
  const lastQuery = (call.tensors.q.shape.at(-2) ?? 1) - 1;
  const row = new CallReader(call, source).biasRow({ sample: 0, head: 0 }, lastQuery);
  return new Set(row).size > 2;
}

/** The step that lost a padding which an earlier one had. */
function undoingOf({ steps }: TracedTensor): number | undefined {
  const width = lastOf({ steps }).shape.at(-1) ?? 1;
  const lastPadded = steps.findLastIndex(
    (step) =>
      step.shape.at(-1) === width &&
      (step.strides.at(-2) ?? 0) > width &&
      step.strides.at(-1) === 1 &&
      steppedAxes(step).length === 0,
  );
  return lastPadded >= 0 && lastPadded < steps.length - 1 ? lastPadded + 1 : undefined;
}

function claimOf({ layout, call }: LayoutSubject, outcome: string): LayoutClaim | undefined {
  const traced = tensorIn(layout, 'mask');
  const bias = call?.tensors.mask;
  if (!traced || !bias) return undefined;
  const [width = 1, unit] = [bias.shape.at(-1), alignmentOf(bias.dtype)];
  const axis = steppedAxes(bias).at(-1) ?? misalignedAxes(bias).at(-1);
  if (axis === undefined && bias.storageOffset % unit === 0) return undefined;
  const amount = axis === undefined ? bias.storageOffset : bias.strides[axis];
  const what = axis === undefined ? 'storage offset' : `${axisName(traced, axis)} stride`;
  const step = undoingOf(traced);
  const undoing = step === undefined ? undefined : traced.steps[step];
  const full = paddedWidth(width);
  const isAutocast = lastOf(traced).dtype !== bias.dtype;
  const isPermuted = (bias.strides.at(-1) ?? 1) > 1;
  const source = `bias${isAutocast ? `.to(torch.${bias.dtype})` : ''}${isPermuted ? '.contiguous()' : ''}`;
  const padLast = `F.pad(${source}, (0, ${full - width || 8}))[..., :${width}]`;
  let [history, fix] = [
    '',
    `Make the bias ${full} wide and slice it last, as bias[..., :${width}], or pass ${padLast}. Any copy after the slice, such as .contiguous() or arithmetic, undoes the padding.`,
  ];
  if (undoing) {
    history = ` It was padded, but ${operationName(undoing)}${undoing.location ? ` on line ${undoing.location.line}` : ''} made a new tensor without the padding.`;
    fix = `Apply ${operationName(undoing)} to the padded tensor, and slice [..., :${width}] after it. Or pass ${padLast}.`;
  } else if (isAutocast && steppedAxes(lastOf(traced)).length === 0) {
    history = ` It was aligned as ${lastOf(traced).dtype}, but autocast's copy has no padding.`;
  }
  if (isAutocast)
    fix = `Pass ${padLast}. Cast it first, since autocast's own copy would undo the padding.`;
  else if (isPermuted) fix = `Pass ${padLast}.`;
  if (isPermuted) history = ` Nor are its keys side by side, as they must be.${history}`;
  return {
    code: 'bias-alignment',
    severity: 'error',
    title: `the bias's ${what} of ${amount} misses 16 bytes`,
    message: `${outcome}. Its strides are ${tuple(bias.strides)}, and the ${what} of ${amount} is ${amount * bytesOf(bias.dtype)} bytes of ${bias.dtype}, not a multiple of 16.${history}`,
    fix,
    // The cast that has to come first would be wrong wherever autocast is off.
    edit: isAutocast ? undefined : editAt(layout.site.location, { kind: 'pad-bias', isPermuted }),
    location: undoing?.location,
    related:
      step === undefined
        ? []
        : related(traced.steps[step - 1].location, 'Here it is still padded.'),
    figures: [strideFigure(traced), figure('width to pad to', full, 'derived')],
    shows: { view: 'strides', tensor: 'mask', step, beside: AS_PADDED },
  };
}
