/** For each recorded log: its causes in order, and the code on the line that they point to. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ExplanationReport } from '../../extension/protocol/explanation';

/** A cause that is only possible has a question mark. A look-alike has none. */
type Expected = Record<string, [causes: string, source?: string]>;

const SDPA = 'F.scaled_dot_product_attention(';
const NAN = 'masked-row? nonfinite-input? half-overflow? nonfinite-grad?';

/** Functions of failures.py that need only PyTorch on a CPU. */
export const ON_CPU: Expected = {
  nested_narrow: ['nested-offsets', SDPA],
  nested_narrow_later: ['no-backend? nested-offsets?', SDPA],
  nested_transposed: ['no-backend? nested-offsets?', SDPA],
  nested_narrow_backward: ['no-derivative', '.backward()'],
  second_derivative: ['no-derivative', '.backward()'],
  forward_mode: ['no-derivative', 'jvp('],
  flex_on_cpu: ['no-derivative', 'flex_attention('],
  large_scores: [`logit-range? ${NAN}`, SDPA],
  empty_row: [NAN, '.softmax('],
  overwritten: ['inplace-modified', SDPA],
  half_fill: ['half-overflow', 'masked_fill('],
  cpu_flash_dropout: ['no-backend', SDPA],
  jagged_causal: ['no-backend', SDPA],
  mask_with_causal: ['no-backend', SDPA],
  unnamed_empty_row: [NAN, 'weights @ x'],
  unnamed_overwritten: ['inplace-modified?', '.softmax('],
  unnamed_half_fill: ['half-overflow?', 'masked_fill('],
  dense_on_cpu: ['no-backend', SDPA],
  padded_module: [NAN, 'MultiheadAttention('],
  ordinary_split: [''],
  ordinary_split_in_attention: [''],
  ordinary_derivative: ['no-derivative?', '.backward()'],
  ordinary_nan: ['nonfinite-grad?', 'x * float'],
  ordinary_softmax: [NAN, '.softmax('],
  ordinary_overwritten: ['inplace-modified?', '.backward()'],
  ordinary_fill: ['half-overflow?', 'masked_fill('],
};

export const RECORDED: Expected = {
  ...ON_CPU,
  cuda_flash_float32: ['no-backend', SDPA],
  cuda_fused_odd_heads: ['no-backend', SDPA],
  cuda_misaligned_bias: ['bias-alignment', 'efficient_attention('],
  xformers_bias: ['bias-alignment', 'memory_efficient_attention('],
  xformers_odd_heads: ['no-backend', 'memory_efficient_attention('],
  xformers_on_cpu: ['no-backend', 'memory_efficient_attention('],
  own_kernel: ['shared-memory', 'attend_tile['],
  flex_backward_overflow: ['shared-memory', 'out.backward('],
  flex_model_overflow: ['shared-memory', 'attend('],
  flex_one_stage_overflow: ['shared-memory', 'out.backward('],
  flex_no_choices: ['no-kernel-config', 'out.backward('],
  flex_undividing_tile: ['no-kernel-config', 'attend('],
};

export function logOf(name: string): string {
  return readFileSync(join(import.meta.dirname, 'logs', `${name}.txt`), 'utf8');
}

export function causesIn({ findings }: ExplanationReport): string {
  return findings.map(({ code, certain }) => (certain ? code : `${code}?`)).join(' ');
}

/** What the traceback prints under the blamed line. */
export function blamedIn(log: string, { findings: [first] }: ExplanationReport): string {
  return log.split(`File "${first.file}", line ${first.line},`)[1].split('\n')[1];
}
