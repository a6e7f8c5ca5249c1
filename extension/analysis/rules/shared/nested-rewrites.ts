/** Each of these is a script in test/variants/nested_offsets.py, whose gradients are compared. */
import type { CallLayout } from '../../../capture/capture';
import type { SourceLine } from '../../../capture/schema';
import { formatError } from '../../../model/format';
import type { Packing } from '../../../model/packing';
import { ERROR_FLOOR } from '../../../model/precision';
import type { Edit } from '../../../protocol/edits';
import type { Proof } from '../../../protocol/report';
import { dtypeOf } from '../../read/head-group';
import { trialIn } from '../../read/layouts';
import { editAt } from './edits';

export function rewriteFor({ kind }: Packing, operation: string): string {
  if (kind === 'jagged')
    return 'Nest a Python list of the wanted items: torch.nested.as_nested_tensor(items, layout=torch.jagged). Rows after the last item can also be cut off, as values[: offsets[-1]].';
  const choice = /chunk|split/.test(operation)
    ? 'Split each item while it is dense, and nest a Python list of the parts with torch.nested.as_nested_tensor.'
    : 'Choose the items before nesting them: torch.nested.as_nested_tensor(items[a:b]) on a Python list, such as list(full.unbind()).';
  return `${choice} .contiguous() and .clone() do not cure it, and nesting a dense tensor in place of a list can give a wrong dK with no error.`;
}

export function editFor(
  { kind }: Packing,
  operation: string,
  at: SourceLine | undefined,
): Edit | undefined {
  const isNarrowed = kind === 'strided' && operation === 'narrow';
  return isNarrowed ? editAt(at, { kind: 'slice-items' }) : undefined;
}

export function proveRebuilt(layout: CallLayout, before = 'an exception'): Proof | undefined {
  const error = trialIn(layout, 'rebuilt-from-list')?.error;
  if (!layout.call || error === undefined || error > ERROR_FLOOR[dtypeOf(layout.call)])
    return undefined;
  return {
    change: "the same items nested from a list, in the script's process",
    measure: "the gradients' error against dense attention",
    before,
    after: formatError(error),
  };
}
