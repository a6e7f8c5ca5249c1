/** A view of a nested tensor that has no backward. */
import { MISSING_DERIVATIVE } from '../../../errors/derivatives';
import { operationName, titleOf } from '../../../text/names';
import { packingsOf } from '../../read/layouts';
import { forEachLayout } from '../rule';
import { editFor, proveRebuilt, rewriteFor } from '../shared/nested-rewrites';

const LACKS_NESTED_BACKWARD = new RegExp(
  `${MISSING_DERIVATIVE.source}|INTERNAL ASSERT|nested ?tensor`,
  'i',
);

/** The node that raised is a view of a nested q, k or v. */
export const nestedView = forEachLayout(({ layout, failure }) => {
  const at = failure?.phase === 'backward' ? failure.location : undefined;
  if (!at || !LACKS_NESTED_BACKWARD.test(failure?.exception.message ?? '')) return undefined;
  for (const { name, steps } of packingsOf(layout)) {
    const step = steps.findIndex(
      ({ location, operation, lacksDerivative }) =>
        location?.file === at.file &&
        location.line === at.line &&
        (lacksDerivative ?? isNodeOf(operation, failure?.operation)),
    );
    if (step < 0) continue;
    const { packing } = steps[step];
    return {
      code: 'no-derivative',
      severity: 'error',
      isCrash: true,
      location: at,
      figures: [],
      title: `${operationName(steps[step])} of a nested tensor has no backward`,
      message: `backward raises: ${titleOf(name)} comes from ${operationName(steps[step])} of a ${packing.kind} nested tensor, a view that PyTorch cannot differentiate.`,
      fix: rewriteFor(packing, steps[step].operation),
      edit: editFor(packing, steps[step].operation, at),
      shows: { view: 'nested', tensor: name, step },
      prove: () => proveRebuilt(layout),
    };
  }
  return undefined;
});

/** As split_with_sizes leaves SplitWithSizesBackward. */
function isNodeOf(operation: string, node = ''): boolean {
  return node.toLowerCase().startsWith(operation.replaceAll('_', ''));
}
