/** Tiles and fits in words, the same in the terminal, a finding and the panel. */
import { counted, grouped, listed } from '../../model/format';
import type { Gpu } from '../../model/gpus';
import type { Alternative } from '../../model/tiles/advice';
import type { Fit } from '../../model/tiles/fit';
import { TENSOR_MEMORY_COLUMNS } from '../../model/tiles/formula/tensor-memory';
import type { Occupancy } from '../../model/tiles/occupancy';
import {
  type KernelFamily,
  opposite,
  planTiles,
  type TilePlan,
  type TileQuestion,
} from '../../model/tiles/plan';
import { flexRelease } from '../../model/tiles/releases';
import { type Footprint, isForward, type KernelOptions, type Tiles } from '../../model/tiles/types';

export const KERNEL_NAMES: Record<KernelFamily, string> = {
  flex: 'FlexAttention',
  'flash-attn': 'FlashAttention-2',
};

const OUTCOMES: Record<TilePlan['outcome'], string> = {
  fits: 'fits',
  borderline: 'is borderline',
  overflows: 'does not fit',
  refused: 'gets no usable kernel',
  unknown: 'cannot be judged',
};

/** A phrase that follows the kernel's name, such as "does not fit". */
export function describeOutcome(
  plan: Pick<TilePlan, 'outcome'> & { fallback?: Pick<Fit, 'fits'> },
): string {
  const { outcome, fallback } = plan;
  return `${OUTCOMES[outcome]}${fallback?.fits ? ', but launches with one stage' : ''}`;
}

/** "64×128 tiles, 3 stages, 8 warps" */
export function describeTiles(tiles: Tiles): string {
  const launch = `${counted(tiles.num_stages, 'stage')}, ${counted(tiles.num_warps, 'warp')}`;
  if (isForward(tiles)) return `${tiles.BLOCK_M}×${tiles.BLOCK_N} tiles, ${launch}`;
  const { BLOCK_M1: m1, BLOCK_N1: n1, BLOCK_M2: m2, BLOCK_N2: n2 } = tiles;
  const isAlike = (m1 === n2 && n1 === m2) || (m1 === m2 && n1 === n2);
  return `${m1}×${n1}${isAlike ? '' : ` and ${m2}×${n2}`} tiles, ${launch}`;
}

export function describeConstants(constants: Record<string, number>): string {
  return Object.entries(constants)
    .map(([name, value]) => `${name}=${value}`)
    .join(', ');
}

export function describeQuestion({ kernel, call, direction }: TileQuestion): string {
  const { dtype, qkDim, vDim, torch, captured } = call;
  const biases = captured.filter(({ by }) => by === 'pair').length;
  const vectors = captured.length - biases;
  return [
    `${KERNEL_NAMES[kernel]} ${direction}`,
    ...(kernel === 'flex' ? [`torch ${torch ?? flexRelease(torch).series}`] : []),
    dtype,
    qkDim === vDim ? `head dim ${qkDim}` : `head dims ${qkDim} and ${vDim}`,
    ...(biases ? [counted(biases, 'query-by-key tensor')] : []),
    ...(vectors ? [counted(vectors, 'per-token tensor')] : []),
  ].join(', ');
}

type Estimate = Pick<Footprint, 'basis' | 'low' | 'high'>;

export function describeBasis({ basis, low, high }: Estimate): string {
  return {
    compiler: "the compiler's own figure",
    recorded: 'a recorded compile of this configuration',
    model: `the model's estimate, between ${grouped(low)} and ${grouped(high)}`,
    source: "computed from the kernel's source",
  }[basis];
}

/** "at most 90,112 bytes (model)" */
export function describeBriefly({ basis, low, high }: Estimate): string {
  return `${low < high ? 'at most ' : ''}${grouped(high)} bytes (${basis})`;
}

/** "131,074 bytes of shared memory (a recorded compile…), and RTX 4090 allows 101,376" */
export function describeNeed({ footprint, exceeds }: Fit, gpu: Gpu): string {
  const { bytes, basis, tensorMemory } = footprint;
  if (exceeds === 'tensor memory' && tensorMemory) {
    const columns = [...new Set([tensorMemory.low, tensorMemory.high])].join(' to ');
    return `${columns} columns of tensor memory, and ${gpu.name} has ${TENSOR_MEMORY_COLUMNS}`;
  }
  return `${basis === 'model' ? 'about ' : ''}${grouped(bytes)} bytes of shared memory (${describeBasis(footprint)}), and ${gpu.name} allows ${grouped(gpu.limits.sharedPerBlock)}`;
}

export function describeOccupancy(occupancy: Occupancy): string {
  const { blocks, warps, warpsPerSm, limitedBy, isUpperBound } = occupancy;
  const resident = `${counted(blocks, 'block')} and ${warps} of ${warpsPerSm} warps per SM, limited by ${listed(limitedBy)}`;
  return isUpperBound
    ? `at most ${resident} (an upper bound: the registers are unknown)`
    : resident;
}

/** The other direction's plan, where it is in trouble for a reason of its own. */
export function troubleOpposite(question: TileQuestion): TilePlan | undefined {
  const plan = planTiles(opposite(question));
  if (plan.outcome === 'fits' || plan.outcome === 'unknown') return undefined;
  return plan.refusal && plan.refusal.rule === planTiles(question).refusal?.rule ? undefined : plan;
}

/** As `describeOutcome`, with the other direction's trouble: "fits, but forward does not fit". */
export function describeOutcomes(question: TileQuestion): string {
  const [plan, other] = [planTiles(question), troubleOpposite(question)];
  if (!other) return describeOutcome(plan);
  return `${describeOutcome(plan)}${plan.outcome === 'fits' ? ', but' : ';'} ${opposite(question).direction} ${describeOutcome(other)}`;
}

export function describeOpposite(question: TileQuestion): string | undefined {
  const plan = troubleOpposite(question);
  if (!plan) return undefined;
  const { direction, gpu } = opposite(question);
  const why = plan.refusal?.rule ?? `It needs ${plan.fit ? describeNeed(plan.fit, gpu) : ''}.`;
  return `Note that ${direction} ${describeOutcome(plan)}. ${why}`;
}

export function describeRanking(alternatives: Alternative[]): string {
  const other = alternatives.at(0)?.alsoFixes;
  const both = other ? `The options fix ${other} as well. ` : '';
  return `${both}Ranked by least change, then by tile size. Nothing was timed.`;
}

/** As Python, to paste into the call. */
export function formatOptions(options: KernelOptions): string {
  const literal = (value: KernelOptions[string]): string =>
    typeof value === 'boolean' ? (value ? 'True' : 'False') : JSON.stringify(value);
  const items = Object.entries(options).map(([key, value]) => `${literal(key)}: ${literal(value)}`);
  return `kernel_options={${items.join(', ')}}`;
}
