/** Padding masks that land on the wrong axis, the wrong sample or the wrong tokens. */
import type { Range } from '../../../../kernels/attention';
import { counted } from '../../../model/format';
import type { HeadIndex } from '../../../model/heads';
import { rowNorms } from '../../../model/matrix';
import { CallReader } from '../../call-reader';
import { isVisible, Mask } from '../../masks/call-mask';
import { realKeysOf } from '../../masks/padding';
import { isUnbroken, runOf, vary } from '../../masks/pattern';
import { proveRepair } from '../../masks/repair';
import type { Claim, Subject } from '../cause';
import { figure } from '../wording';
import { CONVENTIONS, MASK_CONSEQUENCES, whereMade } from './advice';

interface Misplacement {
  title: string;
  message: string;
  fix: string;
  index: HeadIndex;
  affected: number;
  repair?: { change: string; mask: Mask } | undefined;
}

type Test = (mask: Mask, subject: Subject) => Misplacement | undefined;

const TESTS: Test[] = [differsByHead, hidesQueries, hasSamplesForRows, disagreesWithInput];
const BROADCAST =
  'Give the padding mask the shape (batch, 1, 1, keys), as with mask[:, None, None, :].';

export function misplacedMask(subject: Subject): Claim | undefined {
  const { call, mask } = subject;
  if (!call.tensors.mask) return undefined;
  const find = (each: Mask): Misplacement | undefined =>
    TESTS.reduce<Misplacement | undefined>(
      (found, test) => found ?? test(each, subject),
      undefined,
    );
  const found = find(mask);
  if (!found) return undefined;
  const { title, message, fix, index, affected, repair } = found;
  return {
    ...{
      code: 'mask-meaning',
      severity: 'warning',
      causes: MASK_CONSEQUENCES,
      title,
      message,
      fix,
    },
    related: whereMade(call),
    spot: { ...index, row: 0, tensor: 'mask' },
    figures: [
      figure(
        `of ${counted(mask.shape.grid.samples, 'sample')} are masked wrongly`,
        affected,
        'measured',
      ),
    ],
    prove: () => repair && proveRepair(subject, { ...repair, index, finds: find }),
  };
}

function bySample<T>({ shape }: Mask, of: (index: HeadIndex) => T): T[] {
  return Array.from({ length: shape.grid.samples }, (_, sample) => of({ sample, head: 0 }));
}

/** Masks by sample that were spread over samples × heads in the other order than q's. */
function differsByHead(mask: Mask, { call }: Subject): Misplacement | undefined {
  const { grid } = mask.shape;
  const { samples, heads } = grid;
  const signature = (index: HeadIndex): number => mask.pattern(index).signature;
  const all = grid.all();
  if (samples === 1 || all.every((index) => signature(index) === signature({ ...index, head: 0 })))
    return undefined;
  const isByHeadAlone = all.every(
    (index) => signature(index) === signature({ ...index, sample: 0 }),
  );
  if (isByHeadAlone && !vary(mask.allPatterns)) return undefined;
  const orders = [
    {
      owner: ({ sample, head }: HeadIndex) => (sample * heads + head) % samples,
      fix: 'Spread the mask over heads with repeat_interleave(heads, dim=0), not repeat: q is ordered sample by sample.',
    },
    {
      owner: ({ sample, head }: HeadIndex) => Math.floor((head * samples + sample) / heads),
      fix: 'Spread the mask over heads with repeat(heads, 1, 1), not repeat_interleave: q is ordered head by head.',
    },
  ];
  for (const { owner, fix } of orders) {
    const holders = new Map(all.map((index) => [owner(index), index]));
    const holder = (sample: number): HeadIndex => holders.get(sample) ?? all[0];
    if (!all.every((index) => signature(index) === signature(holder(owner(index))))) continue;
    const wrong = all.filter((index) => signature(index) !== signature(holder(index.sample)));
    const isBroadcast = (call.tensors.mask?.shape.at(-4) ?? 1) === 1;
    return {
      title: "heads use another sample's mask",
      message: `${wrong.length} of ${counted(all.length, 'head')} use another sample's mask: head ${wrong[0].head} of sample ${wrong[0].sample} has that of sample ${owner(wrong[0])}.${isBroadcast ? " The mask's axis of samples lines up with the heads." : ''}`,
      fix: isBroadcast ? BROADCAST : fix,
      index: wrong[0],
      affected: new Set(wrong.map(({ sample }) => sample)).size,
      repair: {
        change: "each sample's mask on its own heads",
        mask: new Mask(mask.shape, ({ sample }, row) => mask.row(holder(sample), row)),
      },
    };
  }
  return undefined;
}

function isSelfAttention({ call, mask }: Subject): boolean {
  const { inputs, axes } = call.provenance ?? {};
  const [q, k] = [inputs?.q, inputs?.k].map(
    (input) => axes?.find(({ id }) => id === input?.rows.at(0)?.axis)?.family,
  );
  return mask.shape.queries === mask.shape.keys && (q === undefined || k === undefined || q === k);
}

function hidesQueries(mask: Mask, subject: Subject): Misplacement | undefined {
  const { keys, rows } = mask.shape;
  const patterns = bySample(mask, (index) => mask.pattern(index));
  const isByRow = patterns.every(({ live }) => live.every(({ count }) => count === keys));
  if (!isByRow || !isSelfAttention(subject)) return undefined;
  const runs = patterns.map((each) =>
    runOf({ start: 0, end: rows.length }, (at) => each.rows[at].count > 0),
  );
  const isPadding = runs.every(
    (run) => isUnbroken(run) && (run.start === 0 || run.end === rows.length),
  );
  const padded = [...runs.keys()].filter(
    (at) => runs[at].count > 0 && runs[at].count < rows.length,
  );
  if (!isPadding || padded.length === 0 || !vary(runs)) return undefined;
  return {
    title: 'the padding mask hides queries, not keys',
    message:
      'the mask blanks whole rows at the end of each sample and hides no key, so real tokens still attend to the padding. It lines up with the queries.',
    fix: BROADCAST,
    index: { sample: padded[0], head: 0 },
    affected: padded.length,
    repair: {
      change: 'the mask along the keys',
      mask: new Mask(mask.shape, (index) =>
        Float64Array.from({ length: keys }, (_, key) =>
          isVisible(mask.row(index, key)[0]) ? 0 : -Infinity,
        ),
      ),
    },
  };
}

/** A (batch, keys) mask broadcasts without complaint when the batch is as large as the sequence. */
function hasSamplesForRows(mask: Mask): Misplacement | undefined {
  const { grid, queries, keys } = mask.shape;
  const [{ rows, signature }, ...others] = mask.allPatterns;
  if (grid.samples !== queries || others.some((each) => each.signature !== signature))
    return undefined;
  const isPadding =
    rows.every((run) => isUnbroken(run) && run.count > 0) &&
    (rows.every(({ start }) => start === 0) || rows.every(({ end }) => end === keys));
  const changes = rows.slice(1).map((run, at) => run.count - rows[at].count);
  if (!isPadding || !changes.some((each) => each > 0) || !changes.some((each) => each < 0))
    return undefined;
  return {
    title: "queries use other samples' masks",
    message: `every sample has the same mask, whose ${queries} rows are padded to unrelated lengths, one for each sample. A (batch, keys) mask was taken for (queries, keys).`,
    fix: BROADCAST,
    index: { sample: rows.findIndex(({ count }) => count < keys), head: 0 },
    affected: grid.samples,
    repair: {
      change: "each sample's row on all its queries",
      mask: new Mask(mask.shape, (index) => mask.row(index, index.sample)),
    },
  };
}

const sizeOf = ({ start, end }: Range): number => end - start;
const shared = (a: Range, b: Range): number =>
  Math.max(0, Math.min(a.end, b.end) - Math.max(a.start, b.start));

function disagreesWithInput(mask: Mask, subject: Subject): Misplacement | undefined {
  const seen = bySample(mask, (index) => mask.pattern(index));
  if (!vary(seen)) return undefined;
  const real = realKeysOf(subject.call, subject.source);
  if (!real) return looksInverted(mask, seen, subject) ? inverted(mask, 0, '') : undefined;
  const common = seen.map((each, at) => shared(each, real[at]));
  const hidesReal = [...real.keys()].filter((at) => common[at] < sizeOf(real[at]));
  const showsPadding = [...real.keys()].filter((at) => common[at] < sizeOf(seen[at]));
  if (hidesReal.length === 0 || showsPadding.length === 0) return undefined;
  const [sample] = showsPadding;
  const example = ` The input of sample ${sample} is real from token ${real[sample].start} to ${real[sample].end - 1}, and its mask shows ${seen[sample].start} to ${seen[sample].end - 1}.`;
  if (common.every((each) => each === 0)) return inverted(mask, sample, example);
  const wrong = new Set([...hidesReal, ...showsPadding]);
  if (wrong.size < 2) return undefined;
  const owners = real.map((own) => seen.findIndex((each) => !vary([each, own])));
  const isShuffled = !owners.includes(-1);
  return {
    title: isShuffled ? "samples use each other's masks" : 'the mask does not match the padding',
    message: `the mask hides real tokens and shows padding${isShuffled ? ', and fits the samples in another order' : ''}.${example}`,
    fix: isShuffled
      ? 'Sort, shuffle or repeat the mask exactly as the batch, or derive it from the batch afterwards.'
      : 'Derive the mask from this batch, and check on which side it is padded.',
    index: { sample, head: 0 },
    affected: wrong.size,
    repair: isShuffled
      ? {
          change: "each sample's own mask",
          mask: new Mask(mask.shape, (index, row) =>
            mask.row({ ...index, sample: owners[index.sample] }, row),
          ),
        }
      : undefined,
  };
}

/**
 * Inverted right padding looks like left padding. But the longest sample is then hidden whole,
 * or the loss reads only the hidden tokens.
 */
function looksInverted(mask: Mask, seen: Range[], subject: Subject): boolean {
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
  const isByKey = mask.allPatterns.every(({ live }) => !vary(live));
  const shown = bySample(mask, (index) => mask.pattern(index));
  return {
    title: 'the padding mask is inverted',
    message: `the mask hides the real tokens and shows only the padding.${example}`,
    fix: `Invert the mask. ${CONVENTIONS}`,
    index: { sample: example ? sample : shown.findIndex((each) => sizeOf(each) > 0), head: 0 },
    affected: shown.length,
    repair: isByKey
      ? { change: 'the mask inverted', mask: mask.showing((_index, _row, _key, was) => !was) }
      : undefined,
  };
}
