/** Triton's error has the bytes and the limit, and nothing about the kernel. */
import {
  OUT_OF_RESOURCE,
  type Overflow,
  overflowIn,
  OWN_KERNEL_OVERFLOW,
} from '../../errors/compiler';
import { grouped, listed } from '../../model/format';
import { type Gpu, GPUS, withLimits } from '../../model/gpus';
import { alternativesFor } from '../../model/tiles/advice';
import type { TileQuestion } from '../../model/tiles/plan';
import { DIRECTIONS } from '../../model/tiles/types';
import { formatOptions } from '../../text/tiles/describe';
import { ATTENTION } from '../log/frames';
import type { Occurrence } from '../log/occurrences';
import { callsNeeding, type Match } from '../tiles/by-bytes';
import { tilesView } from '../tiles/lowering';
import { type Cause, doubtOfPlace, type KnownError, logged } from './known-error';

const SMALLER_TILES =
  'Lower num_stages, since each stage holds another copy of the streamed tiles, or halve a block size.';
export const SMALLER_FLEX_TILES = `${SMALLER_TILES} flex_attention takes both in kernel_options: BLOCK_M and BLOCK_N for forward, and BLOCK_M1, BLOCK_N1, BLOCK_M2 and BLOCK_N2 for backward. attnscope tiles lists those that fit.`;
const INDUCTORS_TILES =
  'Inductor chose the tiles. Compile without max-autotune, or keep that operation out of the graph with torch.compiler.disable.';
/** Inductor names a kernel after the operations in it. */
const OTHER_KERNEL =
  /triton_(?:tem_fused\w{0,200}?_(?:addmm|b?mm|convolution)|b?mm|poi|red|per)(?![a-z])/;
/** Under torch.compile the error or a frame names the kernel, and only Inductor's own start with `triton_`. */
const HAND_WRITTEN = [OWN_KERNEL_OVERFLOW, /(?<![\w.])(?!triton_)(\w{1,300}_\d+)\.run\(/];
const CALLS_LISTED = 3;

export const outOfResource: KnownError = {
  signature: OUT_OF_RESOURCE,

  explain(occurrence, { gpu: named, versions }) {
    const { match, message, site, proximity } = occurrence;
    if (/^.{0,300}(?:Ignoring this choice|for benchmark choice)/.test(message))
      return { because: 'is about one autotuner candidate, which the autotuner skips' };
    const traced = `${site.map(({ source }) => source).join(' ')} ${match[0]}`;
    const isFlex = /flex_?(?:attention|attn|decoding)/i.test(traced);
    const isCompiled = /_inductor/.test(site.map(({ file }) => file).join());
    const handWritten = HAND_WRITTEN.map((pattern) => pattern.exec(traced)?.[1]).find(Boolean);
    const isAttention = isFlex || proximity === 'attention' || ATTENTION.test(handWritten ?? '');
    const overflow = overflowIn(match[0]);
    if (!overflow && match[0].includes('threads'))
      return { because: 'is about too many warps in a block, and not about memory' };
    const mayBeFlex = !handWritten && (isFlex || isCompiled || proximity === 'unknown');
    const cause: Cause = {
      code: 'shared-memory',
      title: 'the tiles do not fit the GPU',
      message: 'The kernel needs more shared memory than the GPU allows.',
      fix: mayBeFlex ? SMALLER_FLEX_TILES : SMALLER_TILES,
      ...(overflow && overflowCause(overflow)),
    };
    if (!isFlex && OTHER_KERNEL.test(traced))
      return {
        causes: [{ ...cause, fix: INDUCTORS_TILES }],
        uncertainty:
          'By its name, the kernel is one that Inductor wrote for another operation than attention.',
      };
    const uncertainty = isAttention || mayBeFlex ? undefined : doubtOfPlace(occurrence);
    const check = 'A check reads the real call, and gives tiles that fit.';
    if (overflow?.resource !== 'shared memory') return { causes: [cause], uncertainty, check };
    const { required, limit } = overflow;
    const gpu = gpuWith(limit, named);
    const matches =
      mayBeFlex && gpu ? callsNeeding(required, gpu, directionsOf(occurrence), versions.torch) : [];
    const sentences = [
      cause.message,
      named && named.limits.sharedPerBlock !== limit && `It is not the limit of ${named.name}.`,
      !isAttention && mayBeFlex && 'The text does not say which kernel it is.',
      matches.length > 0 &&
        `FlexAttention's default tiles need exactly that for ${describeMatches(matches)}.`,
      matches.length > 0 && !isFlex && 'Another kernel can need the same by chance.',
    ];
    const described = { ...cause, message: sentences.filter(Boolean).join(' ') };
    const best = matches.at(0);
    if (!best) {
      const remark = "Both figures come from the error, which does not give the kernel's tiles.";
      return {
        causes: [described],
        uncertainty,
        check,
        views: [{ kind: 'overflow', bytes: required, limit, remark }],
      };
    }
    const figure = { target: best.question.gpu.target, tiles: best.fit.tiles, bytes: required };
    const question = { ...best.question, figures: [figure] };
    const remark = `The bytes and the limit come from the error. Shown are a GPU with that limit, and the simplest call whose default tiles need those bytes. If yours differ, set them here.`;
    return {
      causes: [{ ...described, fix: `${adviceFor(question)}${described.fix}` }],
      check,
      views: [tilesView(question, remark)],
    };
  },
};

export function overflowCause(overflow: Overflow): Pick<Cause, 'message' | 'figures'> {
  const { resource, required, limit } = overflow;
  const unit = resource === 'shared memory' ? 'bytes' : 'columns';
  const cards = GPUS.filter(({ limits }) => limits.sharedPerBlock === limit).map(
    ({ name }) => name,
  );
  return {
    message: `The kernel needs ${grouped(required)} ${unit} of ${resource}, and the GPU allows ${grouped(limit)}${cards.length > 0 ? `, the limit of ${listed(cards)}` : ''}.`,
    figures: [
      logged(`${unit} of ${resource}`, required),
      logged('the most that the GPU allows', limit),
    ],
  };
}

/** The limit in the error wins over that of the named GPU. */
function gpuWith(limit: number, named: Gpu | undefined): Gpu | undefined {
  const known = [named, ...GPUS].find((gpu) => gpu?.limits.sharedPerBlock === limit);
  return known ?? (named && withLimits(named, named.name, { sharedPerBlock: limit }));
}

function directionsOf({ frames }: Occurrence): TileQuestion['direction'][] {
  if (frames.length === 0) return [...DIRECTIONS];
  const isBackward = frames.some(({ name, source }) => /backward|bw_compiler/.test(name + source));
  return [isBackward ? 'backward' : 'forward'];
}

function describeCall({ call: { dtype, qkDim, vDim, captured }, direction }: TileQuestion): string {
  const dims = qkDim === vDim ? `head dim ${qkDim}` : `head dims ${qkDim} and ${vDim}`;
  const reads = captured.map(({ by }) => (by === 'pair' ? ' with a bias' : ' with document ids'));
  return `${direction} in ${dtype === 'f32' ? 'float32' : '16 bits'} at ${dims}${reads.at(0) ?? ''}`;
}

function describeMatches(matches: Match[]): string {
  const releases = new Map<string, string[]>();
  for (const { question } of matches) {
    const call = describeCall(question);
    releases.set(call, [question.call.torch ?? '', ...(releases.get(call) ?? [])]);
  }
  return [...releases]
    .slice(0, CALLS_LISTED)
    .map(([call, series]) => `${call} (torch ${series.join(', ')})`)
    .join('; or ');
}

function adviceFor(question: TileQuestion): string {
  const options = alternativesFor(question, 1).at(0)?.options;
  if (!options) return '';
  return `If it is flex_attention, ${describeCall(question)} on torch ${question.call.torch ?? ''}, pass ${formatOptions(options)}, which is predicted to fit. Otherwise: `;
}
