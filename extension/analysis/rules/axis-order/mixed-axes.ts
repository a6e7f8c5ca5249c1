/** Reads the axes that the probe traced through the script's views. */
import type { Axis, Dim, InputAxes, Provenance, TensorView } from '../../../capture/intent-schema';
import { formatShape } from '../../../model/format';
import { sizeOf } from '../../../model/heads';
import { TracedAxes } from '../../read/traced-axes';
import { type InspectedCall, isSelfAttention } from '../../replay/inspected';
import { type Detection, forEachCall } from '../rule';
import { editAt, holdsOnLine } from '../shared/edits';
import { figure, related } from '../shared/wording';

const SPLIT_HEADS =
  'Split the features first and then move the heads: x.view(batch, tokens, heads, dim).transpose(1, 2), or without the transpose for a kernel that takes (batch, tokens, heads, dim).';

/** Cues that an axis counts samples. The first two leave no doubt. */
const SAMPLE_CUES: Record<string, string> = {
  collated: 'is where the DataLoader stacked the samples',
  'convolution-batch': 'is the batch of a convolution',
  drawn: 'holds rows that were drawn from the data',
};
const POSITION_CUES: Record<string, string> = {
  positional: 'has positions added along it',
  shifted: 'is shifted by one for the targets',
  convolved: 'is convolved over',
  recurrent: 'is the time of a recurrent layer',
  pooled: 'is pooled into one result for each sample',
};

export const axisOrder = forEachCall((subject) => {
  const { provenance } = subject.call;
  if (!provenance) return undefined;
  const axes = new TracedAxes(provenance);
  const found =
    badSplit(provenance, axes) ?? acrossSamples(subject, axes) ?? badMerge(provenance, axes);
  return (
    found && {
      code: 'axis-order',
      severity: 'warning',
      ...found,
      causes: ['masked-row', 'mask-meaning', 'softmax-axis'],
    }
  );
});

function badSplit(
  { inputs }: Provenance,
  axes: TracedAxes,
): Omit<Detection, 'code' | 'severity'> | undefined {
  for (const role of ['k', 'v', 'q'] as const) {
    const input = inputs[role];
    if (!input) continue;
    const figures = [
      figure(
        `length of the axis that ${role} is attended along`,
        axes.size(input.rows),
        'measured',
      ),
    ];
    if (axes.isScrambled(input.rows)) {
      const view = input.views.find(({ dims }) => dims.some((dim) => axes.isScrambled(dim)));
      return {
        title: `a reshape scrambles tokens and features in ${role}`,
        message: `${view ? `${view.operation} to ${formatShape(view.shape)}` : 'an earlier reshape'} mixes tokens with features, since it reorders no data: each row of ${role} is a slice of some token's features, and a head holds only some of the tokens.`,
        fix: SPLIT_HEADS,
        location: view?.location,
        figures,
      };
    }
    if (role !== 'q' && runsOverFeatures(input, inputs.q, axes)) {
      return {
        title: 'attention runs over heads, not tokens',
        message: `the axis of ${role} that is attended along is a piece of its features, and the tokens are treated as a batch, so no token sees another.`,
        fix: SPLIT_HEADS,
        related: related(input.views.at(-1)?.location, `The last view of ${role}.`),
        figures,
      };
    }
  }
  return undefined;
}

/** A layer may make tokens out of one vector, but not out of a tensor that already has tokens. */
function runsOverFeatures(
  { rows, columns }: InputAxes,
  q: InputAxes | undefined,
  axes: TracedAxes,
): boolean {
  const own = axes.of(rows);
  const isCutFromHeadDim = own.some(
    (axis) => axes.isFeatures(axis) && axis.rank > 2 && axes.of(columns).includes(axis),
  );
  const isPartOfChannels =
    rows.length === 1 &&
    own[0].kind === 'channels' &&
    rows[0].size < own[0].size &&
    axes.of(columns).every((axis) => axes.isFeatures(axis));
  // One query may well choose among several vectors that a layer made for its token.
  const isChoice = q?.rows.length === 0 && axes.of(columns).every((axis) => axes.isFeatures(axis));
  return (isCutFromHeadDim && !isChoice) || isPartOfChannels;
}

function cueOf(axis: Axis, cues: Record<string, string>): Axis['cues'][number] | undefined {
  return Object.keys(cues)
    .map((name) => axis.cues.find(({ cue }) => cue === name))
    .find(Boolean);
}

function acrossSamples(
  subject: InspectedCall,
  axes: TracedAxes,
): Omit<Detection, 'code' | 'severity'> | undefined {
  const { call, all } = subject;
  const k = call.provenance?.inputs.k;
  if (!k) return undefined;
  const others = axes.of(k.leading.flat()).filter((axis) => !axes.isFeatures(axis));
  const swap = axes.swapIn(k.rows, k.leading.flat());
  const batchFirst =
    'Put the axes in the order that the layer expects: batch_first=True for (batch, tokens, features), and transpose, never view, to change the order.';
  if (swap) {
    const view = k.views.find(({ dims }) => dims.some((dim) => axes.of(dim).includes(swap)));
    return {
      title: 'a reshape mixes the samples',
      message:
        'a reshape is used in place of a transpose of the samples and the tokens, so each sequence that is attended over holds tokens of several samples.',
      fix: batchFirst,
      location: view?.location,
      figures: [figure('keys', axes.size(k.rows), 'measured')],
    };
  }
  const attended = k.rows.length === 1 ? axes.wholeData(k.rows[0]) : undefined;
  const [other] = others;
  if (!attended || others.length === 0 || others.some(({ kind }) => kind !== 'data'))
    return undefined;
  // Mixed up, a model may well add positions along the samples, but it does not also pool them.
  const sampleCue = attended.position === 0 ? cueOf(attended, SAMPLE_CUES) : undefined;
  const isCertain = sampleCue !== undefined && sampleCue.cue !== 'drawn';
  if (!isCertain && cueOf(attended, POSITION_CUES)) return undefined;
  const positionCue = others.length === 1 ? cueOf(other, POSITION_CUES) : undefined;
  if (!isCertain && (others.length > 1 || cueOf(other, SAMPLE_CUES) || !(sampleCue ?? positionCue)))
    return undefined;
  const isAxial = all.some(({ call: { provenance } }) => {
    const rows = provenance?.inputs.k?.rows;
    return (
      rows && new TracedAxes(provenance).of(rows).some(({ family }) => family === other.family)
    );
  });
  if (isAxial && (!isCertain || others.length > 1)) return undefined;
  const reasons = [
    sampleCue && `that axis ${SAMPLE_CUES[sampleCue.cue]}`,
    positionCue &&
      `the axis of ${other.size} that it treats as the batch ${POSITION_CUES[positionCue.cue]}`,
  ];
  return {
    title: 'attention runs across samples',
    message: `samples attend to each other, and tokens do not: attention runs along an axis of ${attended.size}, but ${reasons.filter(Boolean).join(', and ')}.`,
    fix: batchFirst,
    findEdit: () =>
      others.length === 1 && holdsOnLine(subject, (each) => attendsAlong(each, attended))
        ? editAt(call.site.location, { kind: 'switch-batch-first' })
        : undefined,
    related: [
      ...related(sampleCue?.location, 'This treats the attended axis as the batch.'),
      ...related(positionCue?.location, 'This treats the other axis as the tokens.'),
    ],
    figures: [
      figure('length of the attended axis', attended.size, 'measured'),
      figure('length of the axis taken for the batch', other.size, 'measured'),
    ],
  };
}

/** In self-attention, along the same axis of its input. */
function attendsAlong(subject: InspectedCall, { position }: Axis): boolean {
  const { provenance } = subject.call;
  const rows = provenance?.inputs.k?.rows;
  if (rows?.length !== 1 || !provenance || !isSelfAttention(subject)) return false;
  return new TracedAxes(provenance).wholeData(rows[0])?.position === position;
}

function badMerge(
  { inputs: { q }, output }: Provenance,
  axes: TracedAxes,
): Omit<Detection, 'code' | 'severity'> | undefined {
  // Heads that share keys are sometimes folded into the queries, and unfolded again afterwards.
  if (!q || !output || q.rows.length === 0 || axes.of(q.rows).some((axis) => axes.isFeatures(axis)))
    return undefined;
  const leading = q.leading.flat();
  const heads = leading.filter((piece) => axes.isFeatures(axes.of([piece])[0]));
  const isKnown = heads.length > 0 && axes.of(leading).every(({ kind }) => kind !== 'unknown');
  const samples = isKnown ? leading.filter((piece) => !heads.includes(piece)) : [];
  const [tokens, values] = [axes.of(q.rows), axes.of(output.columns)];
  const width = axes.size([...heads, ...output.columns]);
  const isBroken = (dim: Dim): boolean => {
    const held = axes.leavesOf(dim);
    const features = axes.size(dim.filter((piece) => axes.isFeatures(axes.of([piece])[0])));
    const holdsTokens = held.some((axis) => [...tokens, ...axes.of(samples)].includes(axis));
    return holdsTokens && held.some((axis) => values.includes(axis)) && features < width;
  };
  const [count, batch] = [axes.size(q.rows), axes.size(samples)];
  const hasFalseTokens = ({ shape, dims }: TensorView): boolean =>
    (sizeOf(shape) === count * batch * width &&
      !dims.some((dim) => JSON.stringify(dim) === JSON.stringify(q.rows)) &&
      dims.some((dim) => axes.size(dim) === count && axes.isScrambled(dim))) ||
    (count !== batch &&
      shape.join() === [batch, count, width].join() &&
      axes.swapIn(dims[1], dims[0]) !== undefined);
  const view = output.views.find((each) => each.dims.some(isBroken) || hasFalseTokens(each));
  return (
    view && {
      title: "a reshape scrambles attention's output",
      message: `${view.operation} to ${formatShape(view.shape)} mixes the output's heads with its tokens, since it reorders no data: a row of the result is not one token's features.`,
      fix: 'Move the axes back before merging them: out.transpose(1, 2).reshape(batch, tokens, heads * dim).',
      location: view.location,
      figures: [figure('queries', count, 'measured')],
    }
  );
}
