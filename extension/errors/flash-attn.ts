/** flash-attn's error messages. */

/** It has one kernel, and words each refusal differently. */
export const REFUSAL = /^FlashAttention .{0,80}(?:support|requires)/;

/** ROCm's 2.0.4. Captures `out` or `q`. */
export const SEQUENCE_STRIDE = /Expected d(out|q)_seq_stride == \1_seq_stride/;

/** What follows "FlashAttention" in each refusal whose fix is known. */
export const REFUSED_FOR = {
  gpu: /only supports Ampere GPUs or newer/,
  dtype: /only supports? fp16(?:,| and) bf16(?:, and \w+)? data type/,
  headDim: /(?:forward |backward )?only supports head dimension at most \d+/,
  backwardHeadDim: /backward for head dim > \d+ (?:with dropout )?requires [\w/]+ or [\w/]+/,
};
