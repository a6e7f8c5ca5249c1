/** How two calls were made differently, in words. */
import { type Head, HIDING_BIAS } from '../../kernels/attention';
import { biasRow } from '../../kernels/masking';
import { CallReader } from '../analysis/read/call-reader';
import { isReplayable } from '../analysis/read/head-group';
import type { Call } from '../capture/capture';
import { counted, formatNumber } from '../model/format';
import { RUN_NAMES } from '../model/roles';
import type { Both } from '../protocol/comparison';
import { type AlignedCalls, both, haveSameScale } from './aligned';

/** Biases that differ by less than bfloat16 rounds them are the same. */
const SAME_BIAS = 2 ** -7;

type Property = [name: string, describe: (call: Call) => string | undefined];

/** What code does to the scores is measured, and only in calls that are kept. */
function isFormKnown({ traits, stored, biasClass, written, isOpaque = false }: Call): boolean {
  const isMeasured = traits.hasMeasuredMask || biasClass !== undefined;
  return !isOpaque && !written?.alteredBy && (!isMeasured || stored.out !== undefined);
}

function ifKnown(describe: Property[1]): Property[1] {
  return (call) => (isFormKnown(call) ? describe(call) : undefined);
}

/** Differences in implementation, which should not change the result. */
const IMPLEMENTATION: Property[] = [
  ['The attention', ({ traits }) => traits.title],
  ['The backend', ({ traits, backend }) => (traits.usesSdpaBackends ? backend : undefined)],
  ['The dtype', ({ tensors }) => tensors.q.dtype],
  ['The device', ({ device }) => device],
  ['PyTorch', ({ process }) => process.torch?.version],
];

const ARGUMENTS: Property[] = [
  ['The use of sinks', ({ tensors }) => (tensors.sinks ? 'on' : 'off')],
  ['Dropout', ({ dropout }) => String(dropout)],
  [
    'The soft cap',
    ifKnown(({ variant }) => (variant?.softCap ? formatNumber(variant.softCap) : 'off')),
  ],
  [
    'The softmax of the scores',
    ({ written }) => (written?.alteredBy ? `changed by ${written.alteredBy}` : 'plain'),
  ],
  ['The softmax', ({ written }) => `over ${written?.over ?? 'keys'}`],
];

const MASK_FORM: Property = [
  'The mask',
  ifKnown(
    ({ causal, tensors: { mask } }) =>
      [causal && 'causal', mask && `a ${mask.dtype} tensor`].filter(Boolean).join(' and ') ||
      'absent',
  ),
];

export interface Changes {
  /** Changes that make a different result correct. */
  meaning: string[];
  others: string[];
}

/** With a `head` that both kept, the masks are compared by what they do to it. */
export function changesIn(pair: AlignedCalls, head?: number): Changes {
  const differing = (properties: Property[]): string[] =>
    properties.flatMap(([name, describe]) => {
      const [a, b] = pair.calls.map(describe);
      return a && b && a !== b ? [`${name} is ${a} in A, and ${b} in B.`] : [];
    });
  const isRescaled = !pair.folded && !haveSameScale(pair.calls);
  const meaning = differing([
    ...ARGUMENTS,
    ['The scale', ifKnown(({ scale }) => (isRescaled ? formatNumber(scale, 6) : undefined))],
  ]);
  const others = differing(IMPLEMENTATION);
  const heads = head === undefined ? undefined : headsOf(pair, head);
  if (!heads) return { meaning, others: [...others, ...differing([MASK_FORM])] };
  const masks = compareMasks(heads);
  const [a, b] = heads.map(({ dropout }) => dropout?.keep);
  if (a && b && Array.from(a).some((kept, at) => kept !== b[at]))
    meaning.push('Dropout dropped different weights.');
  return { meaning: [...meaning, ...masks.meaning], others: [...others, ...masks.others] };
}

export function hasMasks(pair: AlignedCalls): boolean {
  return (
    pair.hasValues('k') &&
    pair.sides.every(({ keptCall }) => isReplayable(keptCall) && isFormKnown(keptCall))
  );
}

export function headsOf(pair: AlignedCalls, head: number): Both<Head> | undefined {
  if (!hasMasks(pair) || !pair.hasSameShape('q')) return undefined;
  return both(pair.sides, (side) =>
    new CallReader(side.keptCall, side.source).head(side.indexOf(head)),
  );
}

function compareMasks(heads: Both<Head>): Changes {
  const [{ queries, keys }] = heads;
  const rows = both(heads, () => new Float64Array(keys));
  const onlyIn = [0, 0];
  const nanOnlyIn = [0, 0];
  let [biasesDiffering, fills]: [number, Both<number> | undefined] = [0, undefined];
  for (let query = 0; query < queries; query++) {
    heads.forEach((head, side) => biasRow(head, query, rows[side]));
    for (let key = 0; key < keys; key++) {
      const [a, b] = [rows[0][key], rows[1][key]];
      const isSeen = a > HIDING_BIAS;
      if (Number.isNaN(a) || Number.isNaN(b)) {
        if (!Object.is(a, b)) nanOnlyIn[Number.isNaN(a) ? 0 : 1]++;
      } else if (isSeen !== b > HIDING_BIAS) onlyIn[isSeen ? 0 : 1]++;
      else if (isSeen)
        biasesDiffering += Number(
          a !== b && !(Math.abs(a - b) / Math.max(1, Math.abs(a)) <= SAME_BIAS),
        );
      else if (a !== b) fills ??= [a, b];
    }
  }
  const hidden = RUN_NAMES.map(
    (name, side) =>
      onlyIn[1 - side] > 0 &&
      `In this head, ${name} hides ${counted(onlyIn[1 - side], 'score')} that ${RUN_NAMES[1 - side]} does not.`,
  );
  const withNan = RUN_NAMES.map(
    (name, side) =>
      nanOnlyIn[side] > 0 &&
      `In this head, ${name}'s mask is NaN on ${counted(nanOnlyIn[side], 'score')} where ${RUN_NAMES[1 - side]}'s is not.`,
  );
  const [fillA, fillB] = fills?.map((fill) => formatNumber(fill)) ?? [];
  return {
    meaning: [
      ...withNan,
      ...hidden,
      biasesDiffering > 0 &&
        `In this head, the bias differs on ${counted(biasesDiffering, 'score')}.`,
    ].filter((sentence) => sentence !== false),
    others: fills ? [`Hidden scores are filled with ${fillA} in A, and ${fillB} in B.`] : [],
  };
}
