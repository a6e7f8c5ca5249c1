/** Faults in a kernel's weights that need real scores to show. */
import { withQueries } from '../../../../kernels/masking';
import { replayReference } from '../../../../kernels/reference';
import { selectRows } from '../../../../kernels/rows';
import { formatError, formatNumber } from '../../../model/format';
import { difference, indexOfWorst, normOf } from '../../../model/matrix';
import { CallReader } from '../../read/call-reader';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { isVisible } from '../../read/masks/call-mask';
import { affordableRows } from '../../read/sampling';
import { ErrorMap } from '../../replay/error-map';
import type { InspectedCall } from '../../replay/inspected';
import { modelError, withRows } from '../../replay/proofs';
import { cutsOf } from '../../replay/tile-sizes';
import { scoresOf } from '../../replay/weights';
import type { Detection } from '../rule';
import { FIRST, floorOf, sumsOf, wrongForward } from './measurements';

/** Of a row's weight. */
const LEAST_SHARE = 0.02;
const ORDINARY_SCORE = 30;
const RESCALE =
  'When the running maximum rises, multiply both the running sum and the accumulator by exp(old - new), and divide by the sum once, at the end.';

export function scoresExceedFill(subject: InspectedCall): Detection | undefined {
  const { call, check, mask } = subject;
  if (!check.deviation || !call.tensors.mask) return undefined;
  for (const index of [check.deviation, mask.shape.grid.fromFlat(call.scores?.largestIn ?? 0)]) {
    const { hidden } = sumsOf(subject, index);
    const row = indexOfWorst(hidden);
    // A steep bias hides far keys only while the scores are small, and rightly so.
    if (
      !(hidden[row] > LEAST_SHARE) ||
      call.tensors.mask.dtype !== 'bool' ||
      (call.scores?.largest ?? 0) < ORDINARY_SCORE
    )
      continue;
    return wrongForward({
      code: 'logit-range',
      title: "the kernel's mask value is too small for these scores",
      message: `query ${row} gives ${formatError(hidden[row])} of its weight to keys that are hidden while scores are small, so they are masked with a finite value that the scores have outgrown.`,
      fix: 'Mask with -inf, and guard the rows that are hidden whole.',
      row,
      index,
    });
  }
  return undefined;
}

export function overQueries(subject: InspectedCall): Detection | undefined {
  const { call, source, check, mask } = subject;
  if (!check.deviation || mask.shape.queries < 2) return undefined;
  const { keys } = mask.shape;
  const totals = new Float64Array(keys);
  new CallReader(call, source).matrix('weights', FIRST).forEach((weight, at) => {
    totals[at % keys] += weight;
  });
  const isOne = (sum: number): boolean => Math.abs(sum - 1) < floorOf(subject);
  if (
    !totals.every(isOne) ||
    sumsOf(subject, FIRST).real.every((sum) => Math.abs(sum - 1) < LEAST_SHARE)
  )
    return undefined;
  return wrongForward({
    code: 'softmax-axis',
    title: 'softmax runs over the queries, not the keys',
    message: "each key's weights add up to 1, and a query's do not.",
    fix: 'Take the maximum and the sum along the keys.',
    row: 0,
  });
}

export function unnormalised(subject: InspectedCall): Detection | undefined {
  const { deviation } = subject.check;
  if (!deviation) return undefined;
  const { real, blank } = sumsOf(subject, deviation);
  const floor = floorOf(subject);
  const live = subject.mask.pattern(deviation).live.map(({ row }) => row);
  // Sigmoid attention and sinks are off with q at zero too. A lost rescaling needs scores that differ.
  if (!live.every((row) => Math.abs(blank[row] - 1) < floor)) return undefined;
  const row = live[indexOfWorst(live.map((each) => real[each] - 1))];
  if (!(Math.abs(real[row] - 1) > Math.max(2 * floor, LEAST_SHARE))) return undefined;
  return wrongForward({
    title: 'weights do not add up to 1',
    message: `the weights of query ${row} add up to ${formatNumber(real[row], 3)}, and to 1 only when all scores are equal, as when an online softmax rescales its sum but not its accumulator, or the reverse.`,
    fix: RESCALE,
    row,
    index: deviation,
  });
}

/** Within each tile of keys the weights are right up to a factor, and the factors differ. */
export function tilesNotRescaled(subject: InspectedCall): Detection | undefined {
  const { call, source, mask, check } = subject;
  if (!check.deviation) return undefined;
  const reader = new CallReader(call, source);
  const [head, weights] = [reader.head(FIRST), reader.matrix('weights', FIRST)];
  const floor = floorOf(subject);
  const jumps = new Map<number, number>();
  for (const row of affordableRows(head)) {
    const bias = mask.row(FIRST, row);
    const excess = scoresOf(head, row).map((score, key) => {
      const weight = weights[row * head.keys + key];
      return weight > 1e-4 && isVisible(bias[key]) ? Math.log(weight) - score - bias[key] : NaN;
    });
    for (let key = 1; key < head.keys; key++)
      if (Math.abs(excess[key] - excess[key - 1]) > 2 * floor) jumps.set(key, row);
  }
  const tile = cutsOf(head.keys).find(
    (size) => size >= 4 && [...jumps.keys()].every((key) => key % size === 0),
  );
  if (jumps.size === 0 || !tile) return undefined;
  return wrongForward({
    title: `tiles of ${tile} keys are weighted wrongly`,
    message: `its weights are right within each tile of ${tile} keys, but the tiles are not on one scale.`,
    fix: RESCALE,
    row: [...jumps.values()][0],
  });
}

export function wrongHeads(subject: InspectedCall): Detection | undefined {
  const { call, source, check, mask } = subject;
  const { deviation } = check;
  if (!deviation) return undefined;
  const { heads } = mask.shape.grid;
  const keyHeads = call.tensors.k.shape.at(-3) ?? heads;
  if (keyHeads > 1 && keyHeads < heads && call.tensors.k.shape.length > 3) {
    const reader = new CallReader(call, source);
    const whole = reader.head(deviation);
    const rows = affordableRows(whole);
    const { k, v } = reader.head({
      ...deviation,
      head: ((deviation.head % keyHeads) * heads) / keyHeads,
    });
    const { out } = replayReference(withQueries({ ...whole, k, v, gradOut: undefined }, rows));
    const measured = selectRows(reader.matrix('out', deviation), whole.valueDim, rows);
    if (normOf(difference(measured, out)) <= floorOf(subject) * normOf(out)) {
      const after = modelError(
        'math',
        call,
        withRows(whole, rows, (row) => mask.row(deviation, row)),
      );
      return wrongForward({
        severity: 'warning',
        title: 'heads read the wrong group of keys',
        message: `head h reads key head h % ${keyHeads}, where PyTorch and flash-attention read h // ${heads / keyHeads}. Weights trained with one do not work with the other.`,
        fix: 'Find the key head by dividing: repeat_interleave, not repeat.',
        row: deviation.row,
        index: deviation,
        prove: () =>
          after.isCorrect && deviation.replay
            ? {
                change: 'the other key head',
                measure: 'the error of the output',
                before: formatError(deviation.replay.error),
                after: formatError(after.of('out')),
              }
            : undefined,
      });
    }
  }
  // A tensor argument, such as a temperature by head, may rightly treat some heads or rows apart.
  if (call.declared?.takesTensors) return undefined;
  const pattern = new ErrorMap(call, source, deviation).patternOf('out');
  if (!pattern || pattern.factor !== undefined) return undefined;
  return wrongForward({
    title: 'the output is wrong in part',
    message: `its output is attention's elsewhere, and differs ${pattern.where}.`,
    fix: pattern.advice,
    row: deviation.row,
    index: deviation,
  });
}

/** Its backward is plain attention's, which shows what its forward was meant to be. */
export function onlyForwardIsWrong({
  call,
  source,
  check: { deviation },
}: InspectedCall): Detection | undefined {
  if (!deviation || finiteDifferenceVerdicts(call).wrong.length === 0) return undefined;
  const map = new ErrorMap(call, source, deviation);
  if (map.of('dv').length === 0 || map.wrong('dv').length > 0) return undefined;
  const pattern = map.patternOf('out');
  return wrongForward({
    title: 'forward is not attention, although backward is',
    message: `its dV is that of plain attention, so the fault is in the forward pass${pattern ? `, which differs ${pattern.where}` : ''}.`,
    fix:
      pattern?.advice ??
      "Check that each tile's weights meet that tile of v, and that the result is divided by the sum.",
    row: deviation.row,
    index: deviation,
  });
}
