/** PyTorch's error messages. Every repeat is bounded, since `explain` searches long logs. */

export const HALF_FILL =
  /value cannot be converted to type (?:at|c10)::(?:Half|BFloat16) without overflow/;

/** The dtype that a message which matches `HALF_FILL` names, and its largest value. */
export function overflowedDtypeIn(message: string): { dtype: string; largest: string } {
  return message.includes('::BFloat16')
    ? { dtype: 'bfloat16', largest: '3.39e38' }
    : { dtype: 'float16', largest: '65504' };
}

/** Captures the tensor's shape, the node that made it, and the two versions. */
export const INPLACE_WRITE =
  /modified by an inplace operation: \[\S{1,60} (\[[\d, ]{0,200}\])\](?:, which is output \d+ of ([\w:]{1,200}),)? is at version (\d+); expected version (\d+)/;

/** The math backend cuts a nested tensor's buffer by its items. Captures the buffer's size, the axis and the sizes. */
export const NESTED_SPLIT =
  /split_with_sizes expects split_sizes to sum exactly(?: to (\d{1,15}) \(input tensor's size at dimension (-?\d+)\), but got split_sizes= ?\[([\d, ]{1,200000})\])?/;

export const NESTED_NOT_CONTIGUOUS =
  /scaled_dot_product_attention: If inputs are nested tensors they must be contiguous/;

export const NO_KERNEL =
  /No available kernel(?:\. Aborting execution|(?! \w))|No viable backend for scaled_dot_product_attention/;

/** The memory-efficient kernel's. Captures the tensor, the axis, its stride and the multiple needed. */
export const MISALIGNED =
  /\b(attn_bias|query|key|value) is not correctly aligned(?: \(stride\w\))?(?:\. \w+\.stride\((\d)\) = (\d{1,15}),? and should be a multiple of (\d+))?|\(\*bias\): last dimension must be contiguous/;

export const MASK_WITH_CAUSAL = /Explicit attn_mask should not be set when is_causal=True/;

export const NAN_IN_BACKWARD =
  /(?:Function ')?\b(\w{1,200}Backward\d?)'? returned nan values(?: in its (\d+)th output)?/;

export const CANNOT_VIEW = /view size is not compatible/;

export const NESTED_UNSUPPORTED = /Nested tensors .{0,200} not supported when/;

export const LACKS_LAUNCHER = /env:\/\/ rendezvous|^'(?:(?:LOCAL_)?RANK|WORLD_SIZE)'$/;

/** What the other ranks raise when one has gone, and what a launcher raises after them. */
export const PEER_IS_GONE =
  /Connection (closed|reset) by peer|Broken pipe|ChildFailedError|CalledProcessError|Process(Raised|Exited)Exception|SignalException/;
