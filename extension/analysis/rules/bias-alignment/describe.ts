/** Which stride of a bias is misaligned, and which operation made it so. */
import { AS_PADDED, lastOf } from '../../../common/layouts';
import { tuple } from '../../../model/format';
import {
  alignmentOf,
  bytesOf,
  misalignedAxes,
  paddedWidth,
  type TensorLayout,
} from '../../../model/strides';
import type { TracedTensor } from '../../../protocol/layouts';
import { axisName, operationName } from '../../../text/names';
import { tensorIn } from '../../read/layouts';
import type { InspectedLayout } from '../../replay/inspected';
import type { Detection } from '../rule';
import { editAt } from '../shared/edits';
import { figure, related, strideFigure } from '../shared/wording';

export function steppedAxes(bias: TensorLayout): number[] {
  return misalignedAxes(bias).filter((axis) => bias.shape[axis] > 1);
}

/** The step that lost a padding which an earlier one had. */
export function undoingOf({ steps }: TracedTensor): number | undefined {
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

export function detectionOf(
  { layout, call }: InspectedLayout,
  outcome: string,
): Detection | undefined {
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
  if (isPermuted) history = ` Its last stride is not 1 either, as it must be.${history}`;
  return {
    code: 'bias-alignment',
    severity: 'error',
    title: `the bias's ${what} of ${amount} is not aligned to 16 bytes`,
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
