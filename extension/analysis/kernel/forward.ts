/**
 * A kernel may rightly differ from plain attention, so a different output is no fault. These are
 * the differences that no variant of attention has.
 */
import { formatError, formatNumber } from '../../model/format';
import type { HeadIndex } from '../../model/heads';
import { difference, indexOfWorst, normOf } from '../../model/matrix';
import type { Proof } from '../../protocol/report';
import { CallReader } from '../call-reader';
import type { Subject } from '../causes/cause';
import { isVisible } from '../masks/call-mask';
import { diagonalOf } from '../masks/pattern';
import { scoresOf } from '../masks/weights';
import { modelError, withRows } from '../proofs';
import { affordableRows } from '../sampling';
import { dtypeOf, groupsOf, groupWith, loadSpecimen } from '../specimen';
import { ERROR_FLOOR } from '../tolerance';
import { prove } from './backward';
import { ErrorMap } from './error-map';
import { cutsOf, partialTile } from './tiles';
import { replayReference } from '../../../kernels/reference';
import { withQueries } from '../../../kernels/masking';
import { selectRows } from '../../../kernels/rows';

export interface Flaw {
  title: string;
  message: string;
  fix: string;
  row: number;
  index?: HeadIndex;
  prove?: () => Proof | undefined;
}

const FIRST = { sample: 0, head: 0 };
const RESCALE =
  'When the running maximum rises, multiply both the running sum and the accumulator by exp(old - new), and divide by the sum once, at the end.';

export function flawOf(subject: Subject): Flaw | undefined {
  const { stored } = subject.call;
  if (!stored.sums || !stored.weights) return undefined;
  const tests = [
    phantomKeys,
    droppedTile,
    brokenPromise,
    wrongScale,
    unnormalised,
    tilesOutOfStep,
    wrongHeads,
  ];
  return tests.reduce<Flaw | undefined>((found, test) => found ?? test(subject), undefined);
}

/** By query, what its weights add up to: on the real call, and with q at zero. */
function sumsOf({ call, source }: Subject, index: HeadIndex): Record<'real' | 'blank', number[]> {
  const sums = [...new CallReader(call, source).matrix('sums', index)];
  return {
    real: sums.filter((_, at) => at % 2 === 0),
    blank: sums.filter((_, at) => at % 2 === 1),
  };
}

function floorOf({ call }: Subject): number {
  return ERROR_FLOOR[dtypeOf(call)];
}

/** With q at zero, n keys that are not there leave the real ones count / (count + n). One is a sink. */
function phantomKeys(subject: Subject): Flaw | undefined {
  const { call, source, mask } = subject;
  const { keys } = mask.shape;
  const { blank } = sumsOf(subject, FIRST);
  const counts = mask.pattern(FIRST).live.map(({ row, count }) => count / blank[row] - count);
  const extra = Math.round(counts.at(-1) ?? 0);
  const tolerance = Math.max(0.02, (floorOf(subject) / 8) * (keys + extra));
  const isConstant = counts.every((each) => Math.abs(each - extra) < tolerance);
  if (extra < 2 || !isConstant || (keys + extra) % 8 !== 0) return undefined;
  return {
    title: `${extra} padding keys take weight`,
    message: `it pads the ${keys} keys to ${keys + extra}, and does not mask the last partial tile: the ${extra} keys that are not there take part in the softmax.`,
    fix: `Set the scores of keys past the end to -inf before the softmax. Loading zeros for them is not enough.`,
    row: 0,
    prove() {
      const specimen = loadSpecimen(call, source, groupWith(groupsOf(call), FIRST) ?? []);
      specimen.results = specimen.results.filter(({ role }) => role === 'out');
      return prove(
        'those keys taken out of the softmax',
        specimen,
        ({ measured, members, columns }) => {
          const { head, index } = specimen.heads[members[0]];
          const factors = Array.from({ length: head.queries }, (_, row) => {
            const bias = mask.row(index, row);
            const sum = scoresOf(head, row).reduce(
              (total, score, key) => total + Math.exp(score + bias[key]),
              0,
            );
            return 1 + extra / sum;
          });
          return measured.map((value, at) => value * factors[Math.floor(at / columns)]);
        },
      );
    },
  };
}

function droppedTile({ call, mask }: Subject): Flaw | undefined {
  if (call.declared?.takesTensors) return undefined;
  const { queries, keys } = mask.shape;
  const { end, live } = mask.pattern(FIRST);
  const fix = 'Round the number of tiles up, and mask the last one.';
  const lastRow = (live.at(-1)?.row ?? -1) + 1;
  const isTriangle = diagonalOf(mask.pattern(FIRST)) !== undefined;
  const isStated = call.declared?.integers.some((each) => each === end || each === lastRow);
  if (isStated) return undefined;
  if (mask.shape.rows.length === queries && partialTile(lastRow, queries)) {
    const message = `queries ${lastRow} to ${queries - 1}, the last partial tile, get nothing from v.`;
    return { title: 'the last partial tile of queries is skipped', message, fix, row: lastRow };
  }
  if (!partialTile(end, keys) || (isTriangle && end >= queries)) return undefined;
  const message = `no query sees keys ${end} to ${keys - 1}, the last partial tile.`;
  return { title: 'the last partial tile of keys is skipped', message, fix, row: queries - 1 };
}

/** The causal flag says one thing, and the weights another. */
function brokenPromise({ call: { declared }, mask }: Subject): Flaw | undefined {
  const { queries, keys } = mask.shape;
  const pattern = mask.pattern(FIRST);
  const isAlone = !declared?.takesTensors && declared?.integers.length === 0;
  const fix =
    'Compare the positions in the whole sequence, not in the tile: key <= query is visible.';
  if (declared?.causal === false && isAlone && diagonalOf(pattern) !== undefined) {
    return {
      title: 'it is causal although told not to be',
      message: 'it applies a causal triangle although its causal argument is False.',
      fix: 'Apply the triangle only if the flag is set.',
      row: 0,
    };
  }
  if (!declared?.causal) return undefined;
  const ahead = pattern.rows.find(({ row, end }) => end > row + Math.max(0, keys - queries) + 1);
  const isPrefix =
    pattern.rows[0].end > 1 &&
    pattern.rows.at(1)?.end === pattern.rows[0].end &&
    declared.integers.includes(pattern.rows[0].end);
  if (ahead && !declared.takesTensors && !isPrefix) {
    return {
      title: 'a causal kernel sees the future',
      message: `although it is told to be causal, query ${ahead.row} sees key ${ahead.end - 1}.`,
      fix,
      row: ahead.row,
    };
  }
  const short = queries === keys && isAlone && pattern.rows.find(({ row, end }) => end <= row);
  return short
    ? {
        title: 'a causal kernel hides the diagonal',
        message: `query ${short.row} does not see its own key.`,
        fix,
        row: short.row,
      }
    : undefined;
}

function wrongScale(subject: Subject): Flaw | undefined {
  const { scale, declared, tensors, isOpaque } = subject.call;
  if (isOpaque || declared?.takesTensors) return undefined;
  const dim = tensors.q.shape.at(-1) ?? 1;
  const is = (value: number, other = scale): boolean =>
    Math.abs(other / value - 1) < Math.min(0.02, floorOf(subject));
  const usual = dim ** -0.5;
  const given = declared?.scale;
  const meant = given ?? usual;
  if (is(meant)) return undefined;
  const padded = [
    2 ** Math.ceil(Math.log2(dim)),
    Math.ceil(dim / 8) * 8,
    Math.ceil(dim / 32) * 32,
  ].find((each) => is(each ** -0.5));
  const reasons: [boolean, string][] = [
    [is(meant * Math.LN2) && is(usual, meant), 'as from exp2 without a factor of log2(e)'],
    [is(meant * Math.LOG2E), 'as from a factor of log2(e) without exp2'],
    [padded !== undefined && padded !== dim, `as for the padded head dimension, ${padded ?? 0}`],
    [
      given !== undefined && is(usual, given) && is(given ** 2),
      'which is that scale applied twice',
    ],
    [
      given !== undefined && (is(1) || is(usual)) && !is(1, given),
      'so its scale argument is ignored',
    ],
  ];
  const reason = reasons.find(([applies]) => applies)?.[1];
  return reason === undefined
    ? undefined
    : {
        title: 'the softmax scale is wrong',
        message: `it scales the scores by ${formatNumber(scale, 4)}, not ${formatNumber(meant, 4)}, ${reason}.`,
        fix: `Scale the scores once, by ${given === undefined ? `1 / sqrt(${dim})` : 'the argument'}, and by log2(e) only together with exp2.`,
        row: 0,
      };
}

function unnormalised(subject: Subject): Flaw | undefined {
  const { departure } = subject.survey;
  if (!departure) return undefined;
  const { real, blank } = sumsOf(subject, departure);
  const floor = floorOf(subject);
  const live = subject.mask.pattern(departure).live.map(({ row }) => row);
  // Sigmoid attention and sinks are off with q at zero too. A lost rescaling needs scores that differ.
  if (!live.every((row) => Math.abs(blank[row] - 1) < floor)) return undefined;
  const row = live[indexOfWorst(live.map((each) => real[each] - 1))];
  if (!(Math.abs(real[row] - 1) > 2 * floor)) return undefined;
  return {
    title: 'weights do not add up to 1',
    message: `the weights of query ${row} add up to ${formatNumber(real[row], 3)}, and to 1 only when all scores are equal, as when an online softmax rescales its sum but not its accumulator, or the reverse.`,
    fix: RESCALE,
    row,
    index: departure,
  };
}

/** Within each tile of keys the weights are right up to a factor, and the factors differ. */
function tilesOutOfStep(subject: Subject): Flaw | undefined {
  const { call, source, mask, survey } = subject;
  if (!survey.departure) return undefined;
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
  return {
    title: `tiles of ${tile} keys are weighted wrongly`,
    message: `its weights are right within each tile of ${tile} keys, but the tiles are not on one scale.`,
    fix: RESCALE,
    row: [...jumps.values()][0],
  };
}

function wrongHeads(subject: Subject): Flaw | undefined {
  const { call, source, survey, mask } = subject;
  const { departure } = survey;
  if (!departure) return undefined;
  const { heads } = mask.shape.grid;
  const keyHeads = call.tensors.k.shape.at(-3) ?? heads;
  if (keyHeads > 1 && keyHeads < heads && call.tensors.k.shape.length > 3) {
    const reader = new CallReader(call, source);
    const whole = reader.head(departure);
    const rows = affordableRows(whole);
    const { k, v } = reader.head({
      ...departure,
      head: ((departure.head % keyHeads) * heads) / keyHeads,
    });
    const { out } = replayReference(withQueries({ ...whole, k, v, gradOut: undefined }, rows));
    const measured = selectRows(reader.matrix('out', departure), whole.valueDim, rows);
    if (normOf(difference(measured, out)) <= floorOf(subject) * normOf(out)) {
      const after = modelError(
        'math',
        call,
        withRows(whole, rows, (row) => mask.row(departure, row)),
      );
      return {
        title: 'heads read the wrong group of keys',
        message: `head h reads key head h % ${keyHeads}, where PyTorch and flash-attention read h // ${heads / keyHeads}. Weights trained with one do not work with the other.`,
        fix: 'Find the key head by dividing: repeat_interleave, not repeat.',
        row: departure.row,
        index: departure,
        prove: () =>
          after.isSound && departure.replay
            ? {
                change: 'the other key head',
                measure: 'the error of the output',
                before: formatError(departure.replay.error),
                after: formatError(after.of('out')),
              }
            : undefined,
      };
    }
  }
  // A tensor argument, such as a temperature by head, may rightly treat some heads or rows apart.
  if (call.declared?.takesTensors) return undefined;
  const pattern = new ErrorMap(call, source, departure).patternOf('out');
  if (!pattern || pattern.factor !== undefined) return undefined;
  return {
    title: 'the output is wrong in part',
    message: `its output is attention's elsewhere, and differs ${pattern.where}.`,
    fix: pattern.advice,
    row: departure.row,
    index: departure,
  };
}
