import { NESTED_NOT_CONTIGUOUS } from '../../errors/pytorch';
import type { KnownError } from './known-error';
import { NEST_A_LIST } from './nested-split';

export const nestedNotContiguous: KnownError = {
  signature: NESTED_NOT_CONTIGUOUS,

  explain: () => ({
    causes: [
      {
        code: 'no-backend',
        title: 'the math backend needs contiguous nested tensors',
        message:
          'No fused kernel took the call, and the math backend refuses a strided nested tensor that was transposed.',
        fix: 'Call .contiguous() on q, k and v after the transpose.',
      },
      {
        code: 'nested-offsets',
        title: 'the nested tensor is a view of a larger buffer',
        message: 'After narrow with a start above 0, the items do not begin where the buffer does.',
        fix: NEST_A_LIST,
      },
    ],
    uncertainty: 'The error does not say how the tensor lost its layout.',
    check: 'A check decides it, from the offsets and the views that made them.',
  }),
};
