/** For a replayed file: true values that no kernel could hold in the call's dtypes. */
import type { Call } from '../../capture/capture';
import { pageOf } from '../../model/finding-codes';
import { formatNumber } from '../../model/format';
import { indexOfWorst } from '../../model/matrix';
import { PRECISION, scoreDtype } from '../../model/precision';
import type { Finding } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { gridOf } from '../read/call-reader';
import { dtypeOf } from '../read/head-group';
import type { WholeCall } from '../replay/whole-call';
import { WIDEN_DTYPE } from './half-overflow';
import { SHRINK_SCORES } from './logit-range';
import { figure } from './wording';

export function outOfRange(
  call: Call,
  { scores, largestRow, tensors }: WholeCall,
): Finding | undefined {
  const [grid, dtype] = [gridOf(call), dtypeOf(call)];
  const finding = (
    { code, fix }: { code: Finding['code']; fix: string },
    subject: string,
    [value, limit]: [number, keyof typeof PRECISION],
    where: Pick<Finding['evidence'], 'sample' | 'head' | 'row' | 'tensor'>,
  ): Finding => ({
    code,
    severity: 'error',
    file: '',
    line: 0,
    related: [],
    title: `${code}: ${subject} overflows ${limit}`,
    message: `The inputs are finite, but ${subject} reaches ${formatNumber(value)}, and ${limit} ends at ${limit === 'float16' ? 65504 : formatNumber(PRECISION[limit].largest)}.`,
    evidence: {
      call: call.id,
      step: 0,
      module: null,
      ...where,
      figures: [figure(`true size of ${subject}`, value, 'replayed')],
    },
    fix: { summary: fix, verified: false },
    docs: pageOf(code),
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
