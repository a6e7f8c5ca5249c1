/** For a replayed file: true values that no kernel could hold in the call's dtypes. */
import type { Call } from '../../capture/capture';
import { formatNumber } from '../../model/format';
import { indexOfWorst } from '../../model/matrix';
import { PRECISION, scoreDtype } from '../../model/precision';
import { TENSOR_NAMES } from '../../text/names';
import { gridOf } from '../read/call-reader';
import { dtypeOf } from '../read/head-group';
import type { WholeCall } from '../replay/whole-call';
import type { Detection, Rule } from './rule';
import { SHRINK_SCORES, WIDEN_DTYPE } from './shared/advice';
import { figure } from './shared/wording';

export const fileOverflows: Rule = ({ capture: { calls }, replayedFile }) =>
  replayedFile ? [overflowIn(calls[0], replayedFile) ?? []].flat() : [];

function overflowIn(call: Call, { scores, largestRow, tensors }: WholeCall): Detection | undefined {
  const [grid, dtype] = [gridOf(call), dtypeOf(call)];
  const finding = (
    cause: Pick<Detection, 'code' | 'fix'>,
    subject: string,
    [value, limit]: [number, keyof typeof PRECISION],
    spot: Detection['spot'],
  ): Detection => ({
    ...cause,
    severity: 'error',
    title: `${subject} overflows ${limit}`,
    message: `${subject} overflows, although the inputs are finite: it reaches ${formatNumber(value)}, and ${limit} ends at ${limit === 'float16' ? 65504 : formatNumber(PRECISION[limit].largest)}.`,
    figures: [figure(`true size of ${subject}`, value, 'replayed')],
    spot,
    // No kernel could hold the value, so what one of them is predicted to do adds nothing.
    causes: ['logit-range', 'half-overflow', 'masked-row'],
    at: { site: call.site, call, step: 0, time: 0 },
  });
  if (scores.largest > PRECISION[scoreDtype(dtype)].largest) {
    const where = { ...grid.fromFlat(scores.largestIn), row: largestRow, tensor: 'q' } as const;
    return finding(
      { code: 'logit-range', fix: SHRINK_SCORES },
      'a score',
      [scores.largest, scoreDtype(dtype)],
      where,
    );
  }
  for (const tensor of dtype === 'float16' ? (['out', 'dq', 'dk', 'dv'] as const) : []) {
    const { shape, values } = tensors[tensor];
    const at = indexOfWorst(values);
    if (!(Math.abs(values[at]) > PRECISION.float16.largest)) continue;
    const [, heads, rows, columns] = shape;
    const matrix = Math.floor(at / (rows * columns));
    const index = grid.headAt(shape, [Math.floor(matrix / heads), matrix % heads]);
    const where = { ...index, row: Math.floor(at / columns) % rows, tensor };
    return finding(
      { code: 'half-overflow', fix: WIDEN_DTYPE },
      TENSOR_NAMES[tensor],
      [Math.abs(values[at]), dtype],
      where,
    );
  }
  return undefined;
}
