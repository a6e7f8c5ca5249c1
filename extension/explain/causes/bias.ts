/** A bias whose rows miss the kernel's alignment, for the errors that report one. */
import { AS_PADDED } from '../../common/layouts';
import { extentOf } from '../../model/heads';
import { paddedWidth, type TensorLayout } from '../../model/strides';
import type { ErrorView } from '../../protocol/explanation';
import type { Cause } from './known-error';

/** `fact` ends the first sentence. */
export function misalignedBias(multiple: number, fact: string, keys?: number): Cause {
  const padding =
    keys && keys < paddedWidth(keys)
      ? `(0, ${paddedWidth(keys) - keys}))[..., :${keys}]`
      : '(0, -keys % 8))[..., :keys]';
  return {
    code: 'bias-alignment',
    title: "the bias's strides are not aligned",
    message: `The bias is misaligned. The kernel loads it 16 bytes at a time, so every stride but the last must be a multiple of ${multiple}, and ${fact}.`,
    fix: `Pad the bias and slice it last: bias = F.pad(bias, ${padding}. Any copy after that, such as .contiguous(), arithmetic or autocast's cast, undoes it.`,
  };
}

export function biasView(bias: TensorLayout, remark: string): ErrorView {
  const step = {
    ...bias,
    operation: 'as in the error',
    storageSize: extentOf(bias),
    isView: false,
  };
  return {
    kind: 'strides',
    remark,
    tensors: [{ name: 'mask', axes: ['batch', 'head', 'query', 'key'], steps: [step] }],
    focus: { id: 0, view: 'strides', tensor: 'mask', beside: AS_PADDED },
  };
}
