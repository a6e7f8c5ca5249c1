/** flash-attn's error messages. */

/** It has one kernel, and words each refusal differently. */
export const REFUSAL = /^FlashAttention .{0,80}(?:support|requires)/;

/** ROCm's 2.0.4. Captures `out` or `q`. */
export const SEQUENCE_STRIDE = /Expected d(out|q)_seq_stride == \1_seq_stride/;
