import { AS_CONTIGUOUS, lastOf } from '../../../common/layouts';
import { formatError, tuple } from '../../../model/format';
import { tensorIn } from '../../read/layouts';
import { forEachLayout } from '../rule';
import { editAt } from '../shared/edits';
import { proveRebuilt } from '../shared/nested-rewrites';
import { figure, strideFigure } from '../shared/wording';

/** PyTorch's own backward of as_nested_tensor(dense) takes its gradient for contiguous. */
export const permutedNestedGradient = forEachLayout(({ layout, siblings }) => {
  const gradient = tensorIn(layout, 'nestedGradient');
  if (!layout.misread || !gradient) return undefined;
  const { error, location } = layout.misread;
  const tried = siblings.find((call) => call.layout?.trials)?.layout;
  return {
    code: 'stride-mismatch',
    severity: 'error',
    title: 'a gradient is permuted on its way out of a nested tensor',
    message: `the output is right, but the gradient that reaches the dense tensor on this line is off by ${formatError(error)}. It comes with strides ${tuple(lastOf(gradient).strides)} in its first item, and PyTorch's backward of as_nested_tensor(dense) reads it as contiguous.`,
    fix: 'Nest a Python list, as in torch.nested.as_nested_tensor(list(dense)), or call attention on the dense tensor itself.',
    edit: editAt(location, { kind: 'nest-a-list' }),
    location,
    figures: [figure('relative error of that gradient', error, 'measured'), strideFigure(gradient)],
    shows: { view: 'strides', tensor: gradient.name, beside: AS_CONTIGUOUS, isMisread: true },
    prove: () => tried && proveRebuilt(tried, formatError(error)),
  };
});
