/** One tensor of one head in two runs, for the heatmap of their difference. */
import { type Head, HIDING_BIAS } from '../../kernels/attention';
import { biasRow } from '../../kernels/masking';
import { pack } from '../analysis/pictures/gradients';
import { type Call, type Capture, CaptureError } from '../capture/capture';
import { formatError } from '../model/format';
import { sizeOf } from '../model/heads';
import type { Floats } from '../model/matrix';
import { COMPARED_TENSORS } from '../model/roles';
import type {
  Both,
  DifferencePicture,
  DifferenceRequest,
  DrawnTensor,
} from '../protocol/comparison';
import { AlignedCalls, both } from './aligned';
import { hasMasks, headsOf } from './changes';
import { distanceOf } from './distance';

/** More would take seconds to reach the panel. */
const MAX_VALUES = 2 ** 22;

export function drawnTensorsOf(pair: AlignedCalls): DrawnTensor[] {
  const [{ tensors }] = pair.calls;
  const drawn: DrawnTensor[] = COMPARED_TENSORS.filter(
    (tensor) =>
      pair.hasValues(tensor) && sizeOf(tensors[tensor]?.shape.slice(-2) ?? []) <= MAX_VALUES,
  );
  const scores = (tensors.q.shape.at(-2) ?? 1) * (tensors.k.shape.at(-2) ?? 1);
  const isMasked = pair.sides.some(({ keptCall }) => keptCall.causal || keptCall.tensors.mask);
  const hasMask = drawn.includes('q') && isMasked && hasMasks(pair) && scores <= MAX_VALUES;
  return hasMask ? [...drawn, 'mask'] : drawn;
}

export function differencePictureOf(
  captures: Both<Capture>,
  request: DifferenceRequest,
): DifferencePicture {
  const { calls, head, tensor } = request;
  const callIn = ({ calls: own }: Capture, side: number): Call => {
    const call = own.at(calls[side]);
    if (!call) throw new CaptureError('The capture has no such call.');
    return call;
  };
  const pair = new AlignedCalls(both(captures, callIn), captures);
  const { first, count } = pair.heads;
  const heads = tensor === 'mask' ? headsOf(pair, head) : undefined;
  if (!drawnTensorsOf(pair).includes(tensor) || head < first || head >= first + count)
    throw new CaptureError('The runs did not both keep this tensor of this head.');

  const drawn = (
    values: Both<Floats>,
    columns: number,
  ): Omit<DifferencePicture, 'caption' | 'remarks'> => ({
    request,
    rows: values[0].length / columns,
    columns,
    values: both(values, pack),
  });
  if (tensor === 'mask') {
    if (!heads) throw new CaptureError('The runs did not both keep the mask.');
    return {
      ...drawn(both(heads, biasOf), heads[0].keys),
      caption: 'is drawn as one bias, with -Inf for a hidden score.',
      remarks: [],
    };
  }
  const values = pair.matrices(tensor, head);
  const columns = pair.calls[0].tensors[tensor]?.shape.at(-1) ?? 1;
  const { relative, inRow, row, nonfiniteRow } = distanceOf(values, columns);
  let caption = 'is the same in both runs.';
  if (nonfiniteRow !== undefined)
    caption = `has NaN or Inf in only one run, first in row ${nonfiniteRow}.`;
  else if (relative > 0)
    caption = `differs by ${formatError(relative)}, and most in row ${row}, by ${formatError(inRow)}.`;
  const isRescaled = pair.factorsOf(tensor).some((factor) => factor !== 1);
  const remarks = isRescaled
    ? ['A loss scale, or a scale that one run applied itself, is undone.']
    : [];
  return { ...drawn(values, columns), caption, remarks };
}

function biasOf(head: Head): Float64Array {
  const { queries, keys } = head;
  const values = new Float64Array(queries * keys);
  for (let query = 0; query < queries; query++)
    biasRow(head, query, values.subarray(query * keys, (query + 1) * keys));
  return values.map((value) => (value <= HIDING_BIAS ? -Infinity : value));
}
