/** AMD's fork of flash-attn 2.0.4 gives its backward kernel one set of strides for two tensors. */
import { SEQUENCE_STRIDE } from '../../errors/flash-attn';
import { HOOK_LIKE_OUTPUT } from '../../model/strides';
import type { ErrorView } from '../../protocol/explanation';
import type { TracedTensor } from '../../protocol/layouts';
import type { KnownError } from './known-error';

export const gradOutputStride: KnownError = {
  signature: SEQUENCE_STRIDE,

  explain({ match }) {
    const shared = { code: 'stride-mismatch', title: 'backward needs another layout' } as const;
    if (match[1] === 'q') {
      const message =
        "ROCm's flash-attn 2.0.4 needs dq to have the same sequence stride as q. The two differ when q is a slice of a wider tensor.";
      return { causes: [{ ...shared, message, fix: 'Call .contiguous() on q.' }] };
    }
    return {
      causes: [
        {
          ...shared,
          message:
            "ROCm's flash-attn 2.0.4 needs grad_output to have the sequence stride of the output. That stride comes from the code after the call, such as a transpose that merges the heads. A batch of 1 can hide it.",
          fix: `Give the gradient the layout of the output: ${HOOK_LIKE_OUTPUT}. out.contiguous() does not help. Or move to upstream flash-attn 2.8.3, whose ROCm backend follows the gradient's own strides.`,
        },
      ],
      check: 'A check shows the real strides, and finds the line that gave them.',
      views: [EXAMPLE],
    };
  },
};

function example(name: string, operation: string, strides: number[]): TracedTensor {
  const placement = { dtype: 'float16', shape: [2, 6, 3, 8], strides, storageOffset: 0 };
  return {
    name,
    axes: ['batch', 'token', 'head', 'dim'],
    steps: [{ ...placement, operation, storageSize: 288, isView: false }],
  };
}

const EXAMPLE: ErrorView = {
  kind: 'strides',
  tensors: [
    example('gradOut', 'a time-major consumer', [24, 48, 8, 1]),
    example('out', 'the kernel', [144, 24, 8, 1]),
  ],
  focus: { id: 0, view: 'strides', tensor: 'gradOut', beside: 'out', isMisread: true },
  remark:
    'An example, since this error has no numbers: the gradient that comes back from code that puts tokens before the batch.',
};
