/** Where attention that was written out, in Python or in a kernel, leaves its dtypes' range. */
import { type Head, HIDING_BIAS } from '../../../kernels/attention';
import { biasRow } from '../../../kernels/masking';
import { dotRows } from '../../../kernels/rows';
import type { Call } from '../../capture/capture';
import type { Written } from '../../capture/intent-schema';
import { type FloatDtype, PRECISION } from '../../model/precision';
import { dtypeOf } from '../read/head-group';

/** Sums, and backward's quotients, give out a little before the exponential itself does. */
const EXP_MARGIN = 0.93;

export interface OutOfRange {
  stage: 'empty' | 'product' | 'score' | 'exp-overflow' | 'exp-underflow';
  dtype: FloatDtype;
  value: number;
  row: number;
}

export type SoftmaxArithmetic = Pick<Written, 'dtype' | 'isBare' | 'shift'> & {
  product: { dtype: FloatDtype; scale: number };
};

/** A kernel's is not known. It gets the most fragile, which serves only to explain a NaN. */
export function softmaxArithmeticOf(call: Call): SoftmaxArithmetic | undefined {
  const dtype = dtypeOf(call);
  const fragile = { dtype, isBare: true, product: { dtype, scale: 1 } };
  // The math backend stays in float16 if allow_fp16_bf16_reduction_math_sdp is on.
  if (call.backend === 'math' && dtype === 'float16' && call.tensors.out?.nonfinite)
    return { dtype, isBare: false, product: { dtype, scale: call.scale } };
  return call.written ?? (call.traits.isCustomKernel ? fragile : undefined);
}

export function expLimit(dtype: FloatDtype): number {
  return Math.log(PRECISION[dtype].largest);
}

/** `largest` is the call's largest score, which a global shift subtracts. */
export function findOutOfRange(
  head: Head,
  arithmetic: SoftmaxArithmetic,
  rows: number[],
  largest = 0,
): OutOfRange | undefined {
  const bias = new Float64Array(head.keys);
  const { dtype, product, isBare, shift } = arithmetic;
  for (const row of rows) {
    biasRow(head, row, bias);
    if (bias.every((each) => each === -Infinity)) return { stage: 'empty', dtype, value: 0, row };
    let [rawest, highest, highestOfAll] = [0, -Infinity, -Infinity];
    bias.forEach((added, key) => {
      const raw = dotRows(head.q, row, head.k, key, head.headDim);
      const scaled = raw * head.scale;
      const score = head.softCap ? head.softCap * Math.tanh(scaled / head.softCap) : scaled;
      rawest = Math.max(rawest, Math.abs(raw * product.scale));
      highest = Math.max(highest, score + added);
      highestOfAll = Math.max(highestOfAll, score);
    });
    if (rawest > PRECISION[product.dtype].largest)
      return { stage: 'product', dtype: product.dtype, value: rawest, row };
    if (Math.abs(highest) > PRECISION[dtype].largest)
      return {
        stage: highest < 0 && isFilled(bias) ? 'empty' : 'score',
        dtype,
        value: highest,
        row,
      };
    if (!isBare || shift === 'row') continue;
    // A mask that multiplies the exponentials comes too late for one that is already Inf.
    const top = Math.max(highest, highestOfAll);
    if (!shift && top > EXP_MARGIN * expLimit(dtype))
      return { stage: 'exp-overflow', dtype, value: top, row };
    const shifted = shift ? highest - largest : highest;
    if (shifted < -EXP_MARGIN * expLimit(dtype))
      return { stage: isFilled(bias) ? 'empty' : 'exp-underflow', dtype, value: shifted, row };
  }
  return undefined;
}

function isFilled(bias: Float64Array): boolean {
  return bias.every((each) => each <= HIDING_BIAS);
}
