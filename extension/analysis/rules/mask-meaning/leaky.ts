/** Masks that mark the right cells, with a value or at a moment that does not hide them. */
import { HIDING_BIAS } from '../../../../kernels/attention';
import { formatError, formatNumber } from '../../../model/format';
import type { HeadIndex } from '../../../model/heads';
import { indexOfWorst, rowNorms } from '../../../model/matrix';
import { CallReader } from '../../read/call-reader';
import { isVisible, Mask, type Term } from '../../read/masks/call-mask';
import { diagonalOf, isUnbroken, type Pattern, vary } from '../../read/masks/pattern';
import { affordableRows, spread } from '../../read/sampling';
import type { InspectedCall } from '../../replay/inspected';
import { actualWeights, massOn } from '../../replay/weights';
import { type Detection, forEachCall } from '../rule';
import { figure, whereMade } from '../shared/wording';
import { LEAST_LEAK, MASK_CONSEQUENCES, ORDINARY_FILL } from './advice';
import { editThatHides } from './edits';
import { filled, type Marking, markingsOf } from './markings';

const HEADS_WEIGHED = 16;

interface Leak extends HeadIndex {
  row: number;
  share: number;
}

export const leakyMask = forEachCall((subject) => {
  if (subject.call.written?.alteredBy ?? subject.call.isOpaque) return undefined;
  for (const term of subject.mask.terms.filter(({ isLearned }) => !isLearned)) {
    for (const marking of term.how === 'add' ? markingsOf(term, subject) : [filled(term)]) {
      const found = inspect(subject, term, marking);
      if (found) return found;
    }
  }
  return undefined;
});

function inspect(subject: InspectedCall, term: Term, marking: Marking): Detection | undefined {
  const { value, isMarked, isZeroMarked = false } = marking;
  if (value === -Infinity || Number.isNaN(value)) return undefined;
  const { call, mask } = subject;
  if (value <= HIDING_BIAS && !mayReach(subject, value)) return undefined;
  // A row that is marked from end to end has nothing better to attend to.
  const meant = new Mask(mask.shape, (index, row) => {
    const [bias, marked] = [mask.row(index, row), isMarked(index, row)];
    const isAll = bias.every((each, key) => marked(key) || !isVisible(each));
    const shift = term.how === 'add' && value > 0 && !marked(bias.indexOf(value)) ? value : 0;
    return isAll ? bias : bias.map((each, key) => (marked(key) ? -Infinity : each - shift));
  });
  const leak = worstLeak(subject, meant, value);
  const isWrongSign = term.how !== 'zero' && value >= -HIDING_BIAS;
  if (!leak || (leak.share < LEAST_LEAK && !isWrongSign)) return undefined;
  const certainty = certaintyOf(term, value, meant.allPatterns, subject);
  if (!certainty) return undefined;

  const isOvertaken = term.how !== 'zero' && value <= ORDINARY_FILL;
  const [fault, fix] = describe(term, value, isOvertaken);
  const share = formatError(leak.share);
  return {
    code: isOvertaken ? 'logit-range' : 'mask-meaning',
    severity: isOvertaken ? 'error' : certainty,
    causes: certainty === 'note' ? [] : MASK_CONSEQUENCES,
    title: isOvertaken
      ? `a mask value of ${formatNumber(value)} is too small for these scores`
      : 'the mask hides nothing',
    message: `${fault}${isWrongSign && leak.share < LEAST_LEAK ? '' : ` Query ${leak.row} of sample ${leak.sample}, head ${leak.head} gives those keys ${share} of its weight.`}${certainty === 'note' ? ' The pattern is not a usual mask, so this may be a bias that you intend.' : ''}`,
    fix,
    findEdit: () => (certainty === 'note' ? undefined : editThatHides(subject, term, isZeroMarked)),
    location: term.location,
    isFixedByHiding: true,
    related: call.written ? [] : whereMade(call),
    spot: { sample: leak.sample, head: leak.head, row: leak.row, tensor: 'mask' },
    figures: [
      figure("share of that query's weight on keys that the mask marks", leak.share, 'replayed'),
      ...(isOvertaken ? [figure('largest score', call.scores?.largest ?? NaN, 'measured')] : []),
    ],
  };
}

/** Whether any score could come near the fill, by the largest values alone. */
function mayReach({ call: { tensors, scale } }: InspectedCall, fill: number): boolean {
  const { q, k } = tensors;
  return (
    2 * Math.abs(scale) * (q.largest ?? 0) * (k.largest ?? 0) * (q.shape.at(-1) ?? 1) > -fill / 2
  );
}

function worstLeak(subject: InspectedCall, meant: Mask, value: number): Leak | undefined {
  const { call, source, mask } = subject;
  const { grid } = mask.shape;
  const heads = grid.all();
  const riskiest = grid.fromFlat(call.scores?.largestIn ?? 0);
  let worst: Leak | undefined;
  for (const index of [riskiest, ...spread(heads.length, HEADS_WEIGHED).map((at) => heads[at])]) {
    const head = new CallReader(call, source).head(index);
    const [q, k] = [head.q, head.k].map((each) => rowNorms(each, head.headDim));
    if (
      value <= HIDING_BIAS &&
      2 * Math.abs(head.scale) * q[indexOfWorst(q)] * k[indexOfWorst(k)] < -value / 2
    )
      continue;
    for (const row of affordableRows(head).filter((_, at) => at % 4 === 0 || head.queries <= 64)) {
      const bias = meant.row(index, row);
      if (!bias.some(isVisible)) continue;
      const weights = actualWeights(subject, head, index, row);
      const share = massOn(weights, (key) => !isVisible(bias[key]));
      if (!worst || share > worst.share) worst = { ...index, row, share };
    }
  }
  return worst;
}

/** masked_fill is always meant to hide. An added value is, only if its size or pattern is a mask's. */
function certaintyOf(
  term: Term,
  value: number,
  patterns: Pattern[],
  { call }: InspectedCall,
): 'warning' | 'note' | undefined {
  const hasRuns = patterns.every(({ rows }) => rows.every(isUnbroken));
  const isSelfOnly = patterns.every(({ rows }) => rows.every(({ count }) => count <= 1));
  if (term.how === 'zero') return hasRuns && !call.provenance?.sumsOverKeys ? 'warning' : undefined;
  const size = Math.abs(value);
  if (term.how !== 'add' || size < 1e-3 || size >= -HIDING_BIAS) return 'warning';
  if (value === 1) return hasRuns && !isSelfOnly ? 'warning' : 'note';
  const isOwn = !call.traits.isPlainAutograd || call.written?.terms.length === 1;
  const isUsual =
    vary(patterns) ||
    patterns.every(
      (each) =>
        diagonalOf(each) !== undefined && each.live.every(({ start }) => start === each.start),
    );
  return (hasRuns && isUsual && isOwn && !call.causal) || value <= ORDINARY_FILL
    ? 'warning'
    : undefined;
}

function describe({ how }: Term, value: number, isOvertaken: boolean): [string, string] {
  const number = formatNumber(value);
  const hide = "Hide keys with masked_fill(hidden, float('-inf')) before the softmax";
  if (how === 'discarded')
    return [
      'the result of masking is not used, so the softmax gets the unmasked scores.',
      'Assign the result, or use masked_fill_.',
    ];
  if (how === 'zero') {
    return [
      'the mask is applied after the softmax, so hidden keys still count in its sum and change the other weights.',
      `${hide}.`,
    ];
  }
  if (isOvertaken) {
    return [
      `the mask hides keys with ${number}, but the scores are so large that hidden keys still get weight.`,
      `${hide}, or with torch.finfo(dtype).min.`,
    ];
  }
  if (how === 'fill') {
    const slip =
      value !== 0 && Math.abs(value) < 1e-3 ? ' (mind the exponent: -1e9, not -1e-9)' : '';
    return [
      `masked scores are set to ${number}, which is ${value >= -HIDING_BIAS ? 'the largest score, not the smallest' : 'an ordinary score and hides nothing'}.`,
      `${hide}${slip}.`,
    ];
  }
  return [
    `the mask holds only 0 and ${number} and is added to the scores, so the keys that it should hide ${value >= -HIDING_BIAS ? 'get higher scores: the sign is wrong' : 'stay visible'}.`,
    'A float mask is added to the scores. Pass it as booleans, or as 0 and -inf.',
  ];
}
