/** What a reader in the probe declares about the way of writing attention that it reads. */
import * as z from 'zod';
import { name } from './common-schema';

const flag = z.boolean().default(false);

export const traits = z.object({
  /** Completes "The attention is". */
  title: name,
  /** Whose rules in the backend table apply to it. */
  library: name.optional(),
  /** It is made of PyTorch's own operations, so autograd derives its gradients. */
  isPlainAutograd: flag,
  /** It is the script's own forward and backward, which may compute any variant of attention. */
  isCustomKernel: flag,
  /** Its mask and scale are found by running code, and only for calls that are kept. */
  hasMeasuredMask: flag,
  /** It takes scaled_dot_product_attention's arguments, and `sdpa_kernel` chooses its backend. */
  usesSdpaBackends: flag,
  /** Its code is not PyTorch's, and may assume a layout of its tensors. */
  mayAssumeStrides: flag,
});

export type Traits = z.infer<typeof traits>;

const SDPA = { title: 'scaled_dot_product_attention', library: 'torch', usesSdpaBackends: true };

export const SDPA_TRAITS = traits.parse(SDPA);

const IN_FORMAT_1 = new Map<string, z.input<typeof traits>>([
  ['sdpa', SDPA],
  ['written', { title: 'hand-written', isPlainAutograd: true }],
  [
    'kernel',
    {
      title: "the script's own kernel",
      isCustomKernel: true,
      hasMeasuredMask: true,
      mayAssumeStrides: true,
    },
  ],
  ['flex', { title: 'flex_attention', hasMeasuredMask: true }],
  ['flash-attn', { title: 'flash-attn', library: 'flash-attn', mayAssumeStrides: true }],
  ['xformers', { title: 'xformers', library: 'xformers', mayAssumeStrides: true }],
]);

/** Format 1 stored only the reader's name. */
export function traitsInFormat1(reader: string): Traits {
  return traits.parse(IN_FORMAT_1.get(reader) ?? { title: reader });
}
