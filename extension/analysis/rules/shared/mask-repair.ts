/** Replays a call with a repaired mask. */
import { formatError } from '../../../model/format';
import type { HeadIndex } from '../../../model/heads';
import type { Proof } from '../../../protocol/report';
import { CallReader } from '../../read/call-reader';
import { isVisible, type Mask } from '../../read/masks/call-mask';
import { affordableRows } from '../../read/sampling';
import type { InspectedCall } from '../../replay/inspected';
import { modelError, withRows } from '../../replay/proofs';
import { actualWeights, massOn, weightsUnder } from '../../replay/weights';

export interface Repair {
  change: string;
  mask: Mask;
  /** The head that shows the fault. */
  index: HeadIndex;
  /** The test that found the fault, to be asked again. */
  finds: (mask: Mask) => unknown;
}

/** The fault must be gone, no query may be left without a key, and the results must be right. */
export function proveRepair(subject: InspectedCall, repair: Repair): Proof | undefined {
  const { change, mask, index, finds } = repair;
  const losesRows = mask.distinct.some(
    (each) => mask.pattern(each).live.length < subject.mask.pattern(each).live.length,
  );
  if (subject.call.written?.alteredBy) return undefined;
  if (losesRows || finds(mask)) return undefined;
  const head = new CallReader(subject.call, subject.source).head(index);
  const rows = affordableRows(head).filter((row) => mask.row(index, row).some(isVisible));
  if (rows.length === 0) return undefined;
  const repaired = withRows(head, rows, (row) => mask.row(index, row));
  if (!modelError('math', subject.call, repaired).isCorrect) return undefined;

  const shares = { hidden: { before: 0, after: 0 }, shown: { before: 0, after: 0 } };
  for (const row of rows) {
    const [was, is] = [subject.mask, mask].map((each) => each.row(index, row));
    const weights = {
      before: actualWeights(subject, head, index, row),
      after: weightsUnder(head, row, is),
    };
    for (const when of ['before', 'after'] as const) {
      shares.hidden[when] += massOn(weights[when], (key) => !isVisible(is[key])) / rows.length;
      shares.shown[when] +=
        massOn(weights[when], (key) => isVisible(is[key]) && !isVisible(was[key])) / rows.length;
    }
  }
  const hides = shares.hidden.before >= shares.shown.after;
  const { before, after } = hides ? shares.hidden : shares.shown;
  return {
    change,
    measure: `the weight on keys that ${hides ? 'should be hidden' : 'were wrongly hidden'}`,
    before: formatError(before),
    after: formatError(after),
  };
}
