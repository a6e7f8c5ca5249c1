/**
 * How PyTorch's backends round: the order of scaling, the saved logsumexp, and 16-bit
 * P and dS. Tensor cores and tiling are left out, so on a GPU this gives the regime, not the bits.
 */
import { f16round } from '@petamoriken/float16';

export type Backend = 'math' | 'cpu-flash' | 'flash' | 'efficient';
export type Dtype = 'float32' | 'float16' | 'bfloat16';

const f = Math.fround;
const LOG2_E = f(Math.LOG2E);

export const ROUND: Record<Dtype, (value: number) => number> = {
  float32: f,
  float16: f16round,
  bfloat16: toBfloat16,
};

export interface Rounding {
  /** What the forward pass takes the maximum of. */
  logit(product: number, bias: number, scale: number): number;
  weight(logit: number, max: number, scale: number): number;
  /** Absent where the backend saves the weights themselves. */
  saved?: {
    logsumexp(max: number, sum: number, scale: number): number;
    rebuild(product: number, bias: number, logsumexp: number, scale: number): number;
  };
  /** Operands that are scaled before their product, in place of the product. */
  prescales?: 'both by the root' | 'keys in backward';
}

export const scaled = (product: number, bias: number, scale: number): number =>
  f(f(product * scale) + bias);
const exp = (a: number, b: number): number => f(Math.exp(f(a - b)));
const exp2 = (a: number, b: number): number => f(2 ** f(a - b));
const unscaled = (product: number, bias: number, scale: number): number =>
  f(product + f(bias / scale));
const inBase2 = (logit: number, scale: number): number => f(logit * f(scale * Math.LOG2E));

export const ROUNDINGS: Record<Backend, Rounding> = {
  // transformers/attention.cpp, which computes 16-bit inputs in float32.
  math: { logit: scaled, weight: exp, prescales: 'both by the root' },
  // cpu/FlashAttentionKernel.cpp. Backward hands the scale to BLAS, and MKL applies it to the keys.
  'cpu-flash': {
    logit: scaled,
    weight: exp,
    saved: {
      logsumexp: (max, sum) => f(max + f(Math.log(sum))),
      rebuild: (product, bias, logsumexp, scale) => exp(scaled(product, bias, scale), logsumexp),
    },
    prescales: 'keys in backward',
  },
  // FlashAttention-2's softmax.h, built as PyTorch builds it, with UNFUSE_FMA.
  flash: {
    logit: unscaled,
    weight: (logit, max, scale) => exp2(inBase2(logit, scale), inBase2(max, scale)),
    saved: {
      logsumexp: (max, sum, scale) => f(max * scale + f(Math.log(sum))),
      rebuild: (product, bias, logsumexp, scale) =>
        exp2(inBase2(unscaled(product, bias, scale), scale), f(logsumexp * LOG2_E)),
    },
  },
  // mem_eff_attention/kernel_forward.h and kernel_backward.h. Only forward goes through base 2.
  efficient: {
    logit: (product, bias, scale) => f(scaled(product, bias, scale) * LOG2_E),
    weight: exp2,
    saved: {
      logsumexp: (max, sum) => f(f(max / LOG2_E) + f(Math.log(sum))),
      rebuild: (product, bias, logsumexp, scale) => exp(scaled(product, bias, scale), logsumexp),
    },
  },
};

const single = new Float32Array(1);
const bits = new Uint32Array(single.buffer);

/** To the nearest, and a tie to even. */
function toBfloat16(value: number): number {
  if (Number.isNaN(value)) return value;
  single[0] = value;
  bits[0] = (bits[0] + 0x7fff + ((bits[0] >>> 16) & 1)) & 0xffff0000;
  return single[0];
}
