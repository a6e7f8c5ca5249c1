/** Sinks that a kernel takes, and that its output does not follow. */
import { withQueries } from '../../../../kernels/masking';
import { replayReference } from '../../../../kernels/reference';
import { selectRows } from '../../../../kernels/rows';
import { difference, normOf } from '../../../model/matrix';
import { CallReader } from '../../read/call-reader';
import { affordableRows } from '../../read/sampling';
import type { InspectedCall } from '../../replay/inspected';
import type { Detection } from '../rule';
import { floorOf, wrongForward } from './measurements';

export function ignoresSinks(subject: InspectedCall): Detection | undefined {
  const { call, source, check } = subject;
  if (!call.tensors.sinks || check.deviation?.role !== 'out') return undefined;
  const reader = new CallReader(call, source);
  const head = { ...reader.head(check.deviation), sink: undefined, gradOut: undefined };
  const rows = affordableRows(head);
  const { out } = replayReference(withQueries(head, rows));
  const measured = selectRows(reader.matrix('out', check.deviation), head.valueDim, rows);
  if (!(normOf(difference(measured, out)) <= floorOf(subject) * normOf(out))) return undefined;
  return wrongForward({
    title: 'the sinks are ignored',
    message: 'it equals attention without the sinks that it was given.',
    fix: "Add exp(sink - max) to each query's sum of weights, before dividing by it.",
    row: check.deviation.row,
    index: check.deviation,
  });
}
