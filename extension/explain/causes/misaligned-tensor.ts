/** The checks inside PyTorch's and xformers' memory-efficient kernel. */
import { MISALIGNED } from '../../errors/pytorch';
import { contiguousStrides } from '../../model/strides';
import { biasView, misalignedBias } from './bias';
import { type KnownError, logged } from './known-error';

export const misalignedTensor: KnownError = {
  signature: MISALIGNED,

  explain({ match }) {
    const [, tensor, axis, stride, multiple = '8'] = match as (string | undefined)[];
    if (tensor !== 'attn_bias') {
      const message = tensor
        ? `${tensor} is misaligned. The memory-efficient kernel needs its strides and its storage offset to be multiples of 16 bytes.`
        : "The memory-efficient kernel needs the bias's last stride to be 1. A transpose or permute changes it.";
      const fix = `Give it fresh storage: ${tensor ?? 'bias'}.clone(memory_format=torch.contiguous_format).`;
      const title = 'the kernel needs another layout';
      return { causes: [{ code: 'stride-mismatch', title, message, fix }] };
    }
    const check = "A check shows the bias's strides, and the operation that gave them.";
    if (!stride) {
      const fact = 'its storage offset must be one too';
      return { causes: [misalignedBias(Number(multiple), fact)], check };
    }
    const cause = misalignedBias(Number(multiple), `that of axis ${axis ?? ''} is ${stride}`);
    // If the stride between heads is a perfect square, assume a square bias, as in self-attention.
    const keys = axis === '2' ? Number(stride) : axis === '1' ? Math.sqrt(Number(stride)) : NaN;
    const shape = [1, 2, keys, keys];
    const dtype = multiple === '4' ? 'float32' : 'float16';
    const bias = { dtype, shape, strides: contiguousStrides(shape), storageOffset: 0 };
    const remark = `The stride of ${stride} comes from the error. A square, contiguous bias is assumed.`;
    return {
      causes: [{ ...cause, figures: [logged(`stride of axis ${axis ?? ''}`, Number(stride))] }],
      check,
      views: Number.isInteger(keys) && keys > 1 ? [biasView(bias, remark)] : [],
    };
  },
};
