/** A nested tensor that starts at the wrong element of its storage. */
import { NESTED_SPLIT } from '../../../errors/pytorch';
import { grouped } from '../../../model/format';
import { titleOf } from '../../../text/names';
import { forEachLayout } from '../rule';
import { editAt } from '../shared/edits';
import { figure } from '../shared/wording';

/** as_nested_tensor(dense[a:b]) can forget where in its storage the slice begins. */
export const ignoredSlice = forEachLayout(({ layout, failure }) => {
  for (const { name, steps } of layout.tensors) {
    const at = steps.findIndex(
      ({ operation, isView, storageOffset }, index) =>
        operation === 'nested_view_from_buffer' &&
        isView &&
        index > 0 &&
        storageOffset < steps[index - 1].storageOffset,
    );
    const packing = steps[at]?.packing;
    if (!packing) continue;
    const skipped = steps[at - 1].storageOffset;
    return {
      code: 'nested-offsets',
      severity: 'error',
      isCrash: failure?.phase === 'forward' && NESTED_SPLIT.test(failure.exception.message),
      title: 'a nested tensor ignores where its slice begins',
      message: `${titleOf(name)} holds the wrong items: the dense tensor that was nested begins at element ${grouped(skipped)} of its storage, and the nested one at element ${packing.starts[0]}.`,
      fix: 'Nest a Python list: torch.nested.as_nested_tensor(list(dense[a:b])).',
      edit: editAt(steps[at].location, { kind: 'nest-a-list' }),
      location: steps[at].location,
      figures: [figure('storage offset of the dense tensor', skipped, 'measured')],
      shows: { view: 'nested', tensor: name, step: 0 },
    };
  }
  return undefined;
});
