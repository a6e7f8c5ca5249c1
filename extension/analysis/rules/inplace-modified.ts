import type { Failure } from '../../capture/capture';
import { shortPlace } from '../../model/format';
import { TENSOR_NAMES } from '../../text/names';
import type { Cause, Claim } from './cause';
import { editAt } from './edits';
import { knownAs } from './trail';
import { caseFigures, related, symptom } from './wording';

const COMPLAINT = /modified by an inplace operation: \[\S+ (\[[\d, ]*\])\]/;
/** Each is also a method without the underscore, which takes the same arguments. */
const HAS_A_TWIN = /^(add|sub|mul|div|masked_fill|clamp|relu|sigmoid|tanh|exp|tril|triu)$/;

function fixFor(operation: string | undefined): string {
  if (operation === 'optimizer.step')
    return 'Run every backward that needs these weights before the optimizer steps, or run the forward pass again after it.';
  if (operation === 'setitem' || operation?.includes('copy'))
    return 'Build a new tensor with torch.cat or slice_scatter, or give attention a clone of the buffer.';
  return 'Write it out of place (x = x + y for x += y, masked_fill for masked_fill_, inplace=False), or clone the tensor first.';
}

function nameOf(operation: string): string {
  return operation === 'setitem'
    ? 'an assignment'
    : operation === 'optimizer.step'
      ? operation
      : `${operation} in place`;
}

/** PyTorch noticed, and raised in backward. It names the victim, and the probe the write. */
export function refusedAfterWrite({
  exception,
  write,
  operation = '',
  location,
}: Failure): Claim | undefined {
  const shape = COMPLAINT.exec(exception.message)?.[1];
  if (!shape) return undefined;
  const writer = write
    ? `${nameOf(write.operation)}${write.location ? ` at ${shortPlace(write.location)}` : ''}`
    : 'something';
  return {
    code: 'inplace-modified',
    severity: 'error',
    title: 'a saved tensor is overwritten before backward',
    message: `backward raises, because ${writer} overwrote a ${shape} tensor that ${knownAs(operation)} had saved for it.`,
    fix: fixFor(write?.operation),
    // Out of place, an update of weights or of a running mean would silently do nothing.
    edit:
      write?.inGraph && HAS_A_TWIN.test(write.operation)
        ? editAt(write.location, { kind: 'out-of-place', operation: write.operation })
        : undefined,
    location: write?.location ?? location,
    related: related(location, 'The operation that saved the tensor.'),
    figures: [],
  };
}

/** Through .data, or a tensor kept on ctx, a write escapes PyTorch's notice and spoils the gradients. */
export const overwrittenUnnoticed: Cause = {
  code: 'inplace-modified',

  explains: ({ call, role, kind }) =>
    kind === 'inaccurate' && role !== 'out' && call.backward?.overwritten !== undefined,

  account(of) {
    const { role = 'saved', operation = '', location } = of.first.call.backward?.overwritten ?? {};
    const names: Partial<Record<string, string>> = TENSOR_NAMES;
    const name = names[role] ?? 'a tensor that the kernel keeps on ctx';
    return {
      title: `${symptom(of)}: ${name} is overwritten before backward`,
      message: `${symptom(of)}, because ${nameOf(operation)} overwrote ${name} between forward and backward, where autograd could not notice.`,
      fix: `${fixFor(operation)} Avoid .data, and keep a kernel's tensors with ctx.save_for_backward, so that PyTorch checks them.`,
      location,
      figures: caseFigures(of),
    };
  },
};
