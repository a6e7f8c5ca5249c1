/** Padding masks that land on the wrong axis, the wrong sample or the wrong tokens. */
import { counted } from '../../../model/format';
import type { HeadIndex } from '../../../model/heads';
import type { Edit } from '../../../protocol/edits';
import { isVisible, Mask } from '../../read/masks/call-mask';
import { isUnbroken, runOf, vary } from '../../read/masks/pattern';
import { type InspectedCall, isSelfAttention } from '../../replay/inspected';
import { forEachCall } from '../rule';
import { editAt } from '../shared/edits';
import { firstFound } from '../shared/first-found';
import { figure, whereMade } from '../shared/wording';
import { WRONG_MASK } from './advice';
import { disagreesWithInput, hidesEverything } from './against-input';
import { inversionOf } from './edits';
import { bySample, type Misplacement } from './misplacement';

type Test = (mask: Mask, subject: InspectedCall) => Misplacement | undefined;

const TESTS: Test[] = [
  differsByHead,
  hidesQueries,
  hasSamplesForRows,
  disagreesWithInput,
  hidesEverything,
];
const BROADCAST =
  'Give the padding mask the shape (batch, 1, 1, keys), as with mask[:, None, None, :].';

export const misplacedMask = forEachCall((subject) => {
  const { call, mask } = subject;
  if (!call.tensors.mask) return undefined;
  const find = (each: Mask): Misplacement | undefined => firstFound(TESTS, each, subject);
  const found = find(mask);
  if (!found) return undefined;
  const { title, message, fix, index, affected } = found;
  return {
    ...WRONG_MASK,
    title,
    message,
    fix,
    findEdit: () => editOf(found, subject),
    related: whereMade(call),
    spot: { ...index, row: 0, tensor: 'mask' },
    figures: [
      figure(
        `of ${counted(mask.shape.grid.samples, 'sample')} are masked wrongly`,
        affected,
        'measured',
      ),
    ],
  };
});

function editOf({ remedy }: Misplacement, subject: InspectedCall): Edit | undefined {
  if (remedy === 'interleaving')
    return editAt(subject.call.provenance?.maskMadeAt, { kind: 'interleave-mask' });
  const needsIt = (each: InspectedCall): boolean =>
    disagreesWithInput(each.mask, each)?.remedy === 'inversion';
  return remedy && inversionOf(subject, needsIt);
}

/** Masks by sample that were spread over samples × heads in the other order than q's. */
function differsByHead(mask: Mask, { call }: InspectedCall): Misplacement | undefined {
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
      remedy: 'interleaving' as const,
    },
    {
      owner: ({ sample, head }: HeadIndex) => Math.floor((head * samples + sample) / heads),
      fix: 'Spread the mask over heads with repeat(heads, 1, 1), not repeat_interleave: q is ordered head by head.',
    },
  ];
  for (const { owner, fix, remedy } of orders) {
    const holders = new Map(all.map((index) => [owner(index), index]));
    const holder = (sample: number): HeadIndex => holders.get(sample) ?? all[0];
    if (!all.every((index) => signature(index) === signature(holder(owner(index))))) continue;
    const wrong = all.filter((index) => signature(index) !== signature(holder(index.sample)));
    const isBroadcast = (call.tensors.mask?.shape.at(-4) ?? 1) === 1;
    return {
      title: "heads use another sample's mask",
      message: `${wrong.length} of ${counted(all.length, 'head')} use another sample's mask: head ${wrong[0].head} of sample ${wrong[0].sample} has that of sample ${owner(wrong[0])}.${isBroadcast ? " The mask's axis of samples lines up with the heads." : ''}`,
      fix: isBroadcast ? BROADCAST : fix,
      remedy: isBroadcast ? undefined : remedy,
      index: wrong[0],
      affected: new Set(wrong.map(({ sample }) => sample)).size,
    };
  }
  return undefined;
}

function hidesQueries(mask: Mask, subject: InspectedCall): Misplacement | undefined {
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
      'the padding mask is applied along the queries, not the keys: it hides whole rows at the end of each sample, so real tokens still attend to the padding.',
    fix: BROADCAST,
    index: { sample: padded[0], head: 0 },
    affected: padded.length,
  };
}

/** A (batch, keys) mask broadcasts without an error when the batch is as large as the sequence. */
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
    message: `a (batch, keys) mask was taken for (queries, keys): every sample gets the same mask, whose ${queries} rows each have one sample's padding.`,
    fix: BROADCAST,
    index: { sample: rows.findIndex(({ count }) => count < keys), head: 0 },
    affected: grid.samples,
  };
}
