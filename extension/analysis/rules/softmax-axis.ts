import type { Head } from '../../../kernels/attention';
import { keepFactor, workOf } from '../../../kernels/masking';
import { addRow } from '../../../kernels/rows';
import { formatError } from '../../model/format';
import { difference, normOf } from '../../model/matrix';
import { ERROR_FLOOR } from '../../model/precision';
import type { Proof } from '../../protocol/report';
import { CallReader } from '../read/call-reader';
import { precisionOf } from '../read/head-group';
import { affordableRows, MODEL_WORK } from '../read/sampling';
import type { InspectedCall } from '../replay/inspected';
import { modelError, withRows } from '../replay/proofs';
import { scoresOf, softmax } from '../replay/weights';
import { forEachCall } from './rule';
import { editAt } from './shared/edits';
import { figure } from './shared/wording';

export const softmaxAxis = forEachCall((subject) => {
  const { written, provenance, site } = subject.call;
  // Slot attention takes its softmax over the queries, and then normalises over the keys as well.
  if (!written || written.over === 'keys' || provenance?.sumsOverKeys !== false) return undefined;
  if (written.over === 'misaligned') {
    return {
      code: 'softmax-axis',
      severity: 'warning',
      title: "weights are divided by other rows' sums",
      message:
        "the sum broadcasts along the wrong axis, so each weight is divided by another row's sum.",
      fix: 'Sum with keepdim=True.',
      edit: editAt(site.location, { kind: 'keep-summed-axis' }),
      figures: [],
    };
  }
  const axis = written.over === 'queries' ? 'the queries' : 'the heads or samples';
  const isTransposed = written.over === 'queries' && isMaskTransposed(subject);
  const error = subject.check.deviation?.replay?.error;
  return {
    code: 'softmax-axis',
    severity: 'warning',
    causes: isTransposed ? ['masked-row', 'mask-meaning'] : ['masked-row'],
    title: `softmax runs over ${axis}, not the keys`,
    message: `the scores are normalised over ${axis}, but the product with v sums over the keys, so a query's weights do not add up to 1.`,
    fix: isTransposed
      ? 'Transpose the weights in the product with v: the mask is laid out as the softmax is. Otherwise transpose the mask, and give softmax the dim that the product sums over.'
      : 'Give softmax the dim that the product with v sums over, or transpose the weights in that product.',
    edit: isTransposed ? undefined : editAt(site.location, { kind: 'softmax-over-keys' }),
    figures:
      error === undefined
        ? []
        : [figure("relative distance of the output from attention's", error, 'replayed')],
    prove: () => (isTransposed ? undefined : prove(subject)),
  };
});

/** Rows that see fewer and fewer are keys under a causal mask, so the product may be what is wrong. */
function isMaskTransposed({ mask }: InspectedCall): boolean {
  return mask.allPatterns.some(({ live }) => (live.at(0)?.count ?? 0) > (live.at(-1)?.count ?? 0));
}

/** The axis must be all that is wrong: a softmax over queries has to give the call's output. */
function prove({ call, source, mask, check }: InspectedCall): Proof | undefined {
  const { deviation } = check;
  if (!deviation?.replay) return undefined;
  const reader = new CallReader(call, source);
  const head = reader.head(deviation);
  if (workOf(head) > MODEL_WORK) return undefined;
  const measured = reader.matrix('out', deviation);
  const modelled = overQueries(head, (row) => mask.row(deviation, row));
  if (
    !(normOf(difference(measured, modelled)) <= ERROR_FLOOR[precisionOf(call)] * normOf(measured))
  )
    return undefined;
  const after = modelError(
    'math',
    call,
    withRows(head, affordableRows(head), (row) => mask.row(deviation, row)),
  );
  if (!after.isCorrect) return undefined;
  return {
    change: 'the softmax over the keys',
    measure: "the output's distance from attention's",
    before: formatError(deviation.replay.error),
    after: formatError(after.of('out')),
  };
}

function overQueries(head: Head, biasOf: (row: number) => ArrayLike<number>): Float64Array {
  const { queries, keys, valueDim, v } = head;
  const scores = Array.from({ length: queries }, (_, row) => {
    const bias = biasOf(row);
    return scoresOf(head, row).map((score, key) => score + bias[key]);
  });
  const out = new Float64Array(queries * valueDim);
  for (let key = 0; key < keys; key++) {
    softmax(Float64Array.from(scores, (row) => row[key])).forEach((weight, row) => {
      addRow(out, row, v, key, valueDim, weight * keepFactor(head, row, key));
    });
  }
  return out;
}
