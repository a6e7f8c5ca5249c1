/** A write in place that autograd cannot see. */
import { TENSOR_NAMES } from '../../../text/names';
import { forEachFault } from '../rule';
import { groupFigures, symptom } from '../shared/wording';
import { fixFor, nameOf } from './describe';

/** Through .data, or a tensor kept on ctx, a write escapes PyTorch's notice and spoils the gradients. */
export const overwrittenUnnoticed = forEachFault(
  ({ call, role, kind }) =>
    kind === 'inaccurate' && role !== 'out' && call.backward?.overwritten !== undefined,
  (of) => {
    const { role = 'saved', operation = '', location } = of.first.call.backward?.overwritten ?? {};
    const names: Partial<Record<string, string>> = TENSOR_NAMES;
    const name = names[role] ?? 'a tensor that the kernel keeps on ctx';
    return {
      code: 'inplace-modified',
      title: `${symptom(of)}: ${name} is overwritten before backward`,
      message: `${symptom(of)}, because ${nameOf(operation)} overwrote ${name} between forward and backward, where autograd could not notice.`,
      fix: `${fixFor(operation)} Avoid .data, and keep a kernel's tensors with ctx.save_for_backward, so that PyTorch checks them.`,
      location,
      figures: groupFigures(of),
    };
  },
);
