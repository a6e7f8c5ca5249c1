/** Why attention that ran could not be read, and how to get a run in which it can. */
import type { Site } from '../../capture/capture';

const PADDED = 'Check a run on ordinary, padded tensors.';
const WITHOUT = 'Check a run without that feature.';

export const UNREADABLE: Record<
  NonNullable<Site['unreadable']>,
  { reason: string; nextStep: string }
> = {
  nested: {
    reason:
      'nested tensors are recorded only if q, k and v are all nested, ragged in their sequence, and have no mask',
    nextStep: PADDED,
  },
  'tensor-type': {
    reason:
      'calls on tensor subclasses, under torch.func transforms or in other dtypes are not recorded',
    nextStep: PADDED,
  },
  placements: {
    reason:
      'DTensors are recorded only if q, k, v and their results are replicated or sharded alike, by sample or head',
    nextStep: 'Check a run that calls attention on local tensors.',
  },
  empty: { reason: 'calls on empty tensors are not recorded', nextStep: PADDED },
  scores: {
    reason: 'scores that are joined, sliced or mixed before the softmax are not followed',
    nextStep: WITHOUT,
  },
  kernel: {
    reason:
      'experiments found no axis along which the kernel averages v, as with a single key, code that is not attention, or a kernel that communicates with other ranks',
    nextStep: 'Check a run in which it has several keys, and does not communicate.',
  },
  unpaired: { reason: 'its einsum does not pair the weights with v', nextStep: WITHOUT },
  'gradient-edge': {
    reason: "an input's gradient could not be told from others', and was left out",
    nextStep: WITHOUT,
  },
  arguments: {
    reason: 'calls with arguments that the replay lacks are not recorded',
    nextStep: WITHOUT,
  },
  operator: {
    reason:
      "an operator in torch.ops is recorded only once it has been called with gradients, and if it is not ATen's and writes to none of its arguments",
    nextStep: 'Check a run that trains through it, or that calls an autograd.Function.',
  },
  'fast-path': {
    reason: "the Transformer layers' fast path for inference is not recorded",
    nextStep: 'Check a run with torch.backends.mha.set_fastpath_enabled(False).',
  },
  state: {
    reason:
      'the kernel was not run again, since it reaches state that could not be restored: an iterator, a file, a queue or over 1 GiB',
    nextStep: 'Check a run in which the kernel does not use that state.',
  },
  callable: {
    reason: 'a Function whose first argument is a function or a module is not run again',
    nextStep: 'Check a run that passes q, k and v first.',
  },
  'turned-off': {
    reason: 'reading it needs a private name that this PyTorch lacks',
    nextStep: 'Update Attnscope, or use an earlier PyTorch.',
  },
};

export function whyUnread({ unreadable = 'empty', unreadArguments }: Site): string {
  return UNREADABLE[unreadable].reason + (unreadArguments ? ` (${unreadArguments})` : '');
}
