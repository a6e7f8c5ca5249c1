/** Padding masks that contradict the padding in the model's own input. */
import type { Range } from '../../../../kernels/attention';
import { counted } from '../../../model/format';
import { rowNorms } from '../../../model/matrix';
import { CallReader } from '../../read/call-reader';
import { hasMoved } from '../../read/experiments';
import { Mask } from '../../read/masks/call-mask';
import { realKeysOf, tokensOf } from '../../read/masks/padding';
import { isUnbroken, type Pattern, vary } from '../../read/masks/pattern';
import { type InspectedCall, isSelfAttention } from '../../replay/inspected';
import { CONVENTIONS } from './advice';
import { bySample, type Misplacement } from './misplacement';

const sizeOf = ({ start, end }: Range): number => end - start;
const sum = (values: Iterable<number>): number =>
  [...values].reduce((total, each) => total + each, 0);

/** Whether every query of a sample sees the same keys. */
function isByKey(mask: Mask): boolean {
  return mask.allPatterns.every(
    ({ live, seen }) =>
      live.every(({ count }) => count === live[0].count) && (live.at(0)?.count ?? 0) === sum(seen),
  );
}

/** A term that is added and hides no key is a bias, not a mask. */
function isOnlyBias(mask: Mask, { mask: { terms } }: InspectedCall): boolean {
  return (
    terms.length > 0 &&
    terms.every(({ how }) => how === 'add') &&
    mask.allPatterns.every(({ rows }) => rows.every(({ count }) => count === mask.shape.keys))
  );
}

/** If it hides exactly one token id, that id is the padding, whatever the input looks like. */
function hidesOneToken(seen: Pattern[], tokens: number[][]): boolean {
  const valuesWhere = (isSeen: boolean): Set<number> =>
    new Set(
      tokens.flatMap((sample, at) =>
        sample.filter((_, key) => (key >= seen[at].start && key < seen[at].end) === isSeen),
      ),
    );
  const [hidden, ...others] = valuesWhere(false) as Set<number | undefined>;
  return hidden !== undefined && others.length === 0 && !valuesWhere(true).has(hidden);
}

/** A prefix model has this shape too, but its prefixes do not end where the padding starts. */
function isCausalOnlyInPadding({ shape }: Mask, seen: Pattern[], real: Range[]): boolean {
  return (
    real.filter(({ end }) => end < shape.keys - 1).length > 1 &&
    seen.every(({ rows }, at) =>
      rows.every(({ row, end }) => end === Math.max(real[at].end, row + 1)),
    )
  );
}

function joinedWithOr(mask: Mask, real: Range[]): Misplacement {
  return {
    title: 'the causal and padding masks cancel',
    message:
      'the causal and padding masks are combined with the wrong operator: a key is hidden only if it is both in the future and padding, so every real token sees the future.',
    fix: 'Join masks that say "attend" with &, and masks that say "hide" with |.',
    index: { sample: 0, head: 0 },
    affected: real.length,
  };
}

export function disagreesWithInput(mask: Mask, subject: InspectedCall): Misplacement | undefined {
  const seen = bySample(mask, (index) => mask.pattern(index));
  const isPadding = isByKey(mask);
  // A mask with gaps that differ by row follows the scores or a graph, not the padding.
  const hasRuns = seen.every(({ rows }) => rows.every(isUnbroken));
  if (seen.length < 2 || (!isPadding && !hasRuns) || isOnlyBias(mask, subject)) return undefined;
  const tokens = tokensOf(subject.call, subject.source);
  if (hidesOneToken(seen, tokens)) return undefined;
  const real = realKeysOf(tokens);
  if (real && isCausalOnlyInPadding(mask, seen, real)) return joinedWithOr(mask, real);
  if (!isPadding && !vary(seen)) return undefined;
  if (!real)
    return vary(seen) && looksInverted(mask, seen, subject) ? inverted(mask, 0, '') : undefined;
  // Where rows differ, only the first and last key that is seen can be trusted.
  const shownIn = (pattern: Pattern, { start, end }: Range): number =>
    isPadding
      ? sum(pattern.seen.subarray(start, end))
      : Math.max(0, Math.min(pattern.end, end) - Math.max(pattern.start, start));
  const common = seen.map((each, at) => shownIn(each, real[at]));
  const padding = seen.map((each, at) => shownIn(each, each) - common[at]);
  const hidesReal = [...real.keys()].filter((at) => common[at] < sizeOf(real[at]));
  const showsPadding = [...real.keys()].filter((at) => padding[at] > 0);
  if (showsPadding.length === 0) return undefined;
  const sample = padding.indexOf(padding.reduce((a, b) => Math.max(a, b)));
  const example = ` In sample ${sample}, tokens ${real[sample].start} to ${real[sample].end - 1} are not padding, and queries attend to ${counted(padding[sample], 'padding token')}.`;
  if (common.every((each) => each === 0)) return inverted(mask, sample, example);
  // Repeated tokens look like padding. Where the model was run to find out, that decides.
  const tests = subject.call.process.experiments.filter(
    (each) => each.property === 'padding' && !each.skipped,
  );
  if (tests.length > 0 && !tests.some(hasMoved)) return undefined;
  const wrong = new Set([...hidesReal, ...showsPadding]);
  const padded = sum(real.map((each) => mask.shape.keys - sizeOf(each)));
  // One that shows a single pad may be showing an end-of-text token.
  const showsMostPadding =
    isPadding &&
    !subject.call.traits.isCustomKernel &&
    padding[sample] > 1 &&
    sum(padding) > padded / 2;
  if (wrong.size < 2 || !vary(real) || (hidesReal.length === 0 && !showsMostPadding))
    return undefined;
  const owners = real.map((own) => seen.findIndex((each) => !vary([each, own])));
  const isShuffled = !owners.includes(-1);
  return {
    title: isShuffled ? "samples use each other's masks" : 'the mask does not match the padding',
    message: `the mask ${hidesReal.length > 0 ? 'hides real tokens and ' : ''}does not hide the padding${isShuffled ? ": each sample has another sample's mask" : ''}.${example}`,
    fix: isShuffled
      ? 'Sort, shuffle or repeat the mask exactly as the batch, or derive it from the batch afterwards.'
      : "Derive each sample's mask from its own input, and check the padding's id and side.",
    index: { sample, head: 0 },
    affected: wrong.size,
  };
}

/** A batch with no padding, under an inverted mask. Cross-attention may be switched off that way. */
export function hidesEverything(mask: Mask, subject: InspectedCall): Misplacement | undefined {
  const isBlank = (each: Mask): boolean => each.allPatterns.every(({ live }) => live.length === 0);
  if (!isBlank(mask) || !isSelfAttention(subject)) return undefined;
  if (subject.all.some((other) => other.call.site === subject.call.site && !isBlank(other.mask)))
    return undefined;
  return {
    title: 'the mask hides everything',
    message: 'the mask hides every key from every query of every sample.',
    fix: `Check whether it is inverted, and that it is boolean: ~ turns a 0/1 integer mask into one with no zeros. ${CONVENTIONS}`,
    index: { sample: 0, head: 0 },
    affected: mask.shape.grid.samples,
  };
}

/**
 * Inverted right padding looks like left padding. But the longest sample is then hidden whole,
 * or the loss reads only the hidden tokens.
 */
function looksInverted(mask: Mask, seen: Range[], subject: InspectedCall): boolean {
  const { keys } = mask.shape;
  if (!seen.every((each) => sizeOf(each) === 0 || (each.start > 0 && each.end === keys)))
    return false;
  const partial = [...seen.keys()].filter((at) => sizeOf(seen[at]) > 0);
  if (partial.length < 2) return false;
  if (partial.length < seen.length) return true;
  const { call, source } = subject;
  if (!call.stored.gradOut || !isSelfAttention(subject)) return false;
  const reader = new CallReader(call, source);
  return partial.every((sample) => {
    const norms = rowNorms(
      reader.matrix('gradOut', { sample, head: 0 }),
      call.tensors.v.shape.at(-1) ?? 1,
    );
    return norms.some(Boolean) && !norms.subarray(seen[sample].start).some(Boolean);
  });
}

function inverted(mask: Mask, sample: number, example: string): Misplacement {
  const shown = bySample(mask, (index) => mask.pattern(index));
  return {
    title: 'the padding mask is inverted',
    message: `the padding mask is inverted: it hides the real tokens, and queries attend only to padding.${example}`,
    fix: `Invert the mask. ${CONVENTIONS}`,
    index: { sample: example ? sample : shown.findIndex((each) => sizeOf(each) > 0), head: 0 },
    affected: shown.length,
    remedy: isByKey(mask) ? 'inversion' : undefined,
  };
}
