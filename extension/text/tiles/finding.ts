/** Describes tiles that do not fit, or may not, as a finding. */
import { grouped } from '../../model/format';
import type { Alternative } from '../../model/tiles/advice';
import type { Fit } from '../../model/tiles/fit';
import type { TilePlan, TileQuestion } from '../../model/tiles/plan';
import type { Footprint } from '../../model/tiles/types';
import type { Figure } from '../../protocol/report';
import {
  describeBriefly,
  describeNeed,
  describeRanking,
  describeTiles,
  formatOptions,
} from './describe';

export interface TileFinding {
  code: 'shared-memory' | 'no-kernel-config';
  /** False where it may launch, or launches with other tiles. */
  isFailure: boolean;
  title: string;
  message: string;
  fix: string;
  figures: Figure[];
}

const BASES: Record<Footprint['basis'], Figure['basis']> = {
  compiler: 'measured',
  recorded: 'predicted',
  model: 'predicted',
  source: 'derived',
};

export function tileFindingOf(
  question: TileQuestion,
  plan: TilePlan,
  alternatives: Alternative[],
): TileFinding | undefined {
  const { gpu, direction } = question;
  if (plan.outcome === 'fits' || plan.outcome === 'unknown') return undefined;
  const figures = plan.fit ? figuresOf(plan.fit, question) : [];
  if (plan.outcome === 'refused') {
    const { refusal, fit } = plan;
    const memory = fit && [
      fit.fits
        ? 'Shared memory is not the cause:'
        : 'After that is fixed, shared memory is the next problem:',
      `the ${describeTiles(fit.tiles)} need ${describeNeed(fit, gpu)}.`,
    ];
    const advice = refusal.kind === 'illegal' && alternatives.length > 0;
    return {
      code: 'no-kernel-config',
      isFailure: true,
      figures,
      title: `${direction} gets no usable kernel`,
      message: [`${direction} gets no usable kernel.`, refusal.rule, ...(memory ?? [])].join(' '),
      fix: advice ? `${refusal.fix} ${fixFrom(alternatives, question)}` : refusal.fix,
    };
  }
  const { fit, fallback, outcome } = plan;
  const need = `${direction}'s ${describeTiles(fit.tiles)} need ${describeNeed(fit, gpu)}.`;
  const fallbackFits = fallback?.fits === true;
  const isFailure = outcome === 'overflows' && (!fallback || fallback.fits === false);
  const more = [
    ...(outcome === 'borderline' ? ['That is borderline: only a compile can tell.'] : []),
    ...(fallback ? [describeFallback(fallback)] : []),
  ];
  const unsure = fallbackFits && outcome === 'overflows' ? 'loses its pipelining' : 'is borderline';
  return {
    code: 'shared-memory',
    isFailure,
    figures,
    fix: fixFrom(alternatives, question),
    title: `${direction} ${isFailure ? `does not fit in ${fit.exceeds ?? ''}` : unsure}`,
    message: [need, ...more].join(' '),
  };
}

export function describeFallback({ fits, footprint: { bytes, basis } }: Fit): string {
  const need = `${basis === 'model' ? 'about ' : ''}${grouped(bytes)} bytes`;
  const outcome = fits ? 'launches' : fits === null ? 'may launch' : 'does not fit either';
  return `Where tiles do not fit, this PyTorch silently compiles them again with one stage, which needs ${need} and ${outcome}.`;
}

function fixFrom(alternatives: Alternative[], { kernel, direction }: TileQuestion): string {
  if (kernel !== 'flex')
    return 'Its tiles cannot be set. Use a smaller head dim, or another kernel.';
  const best = alternatives.at(0);
  if (!best)
    return 'No tiles that this release accepts are sure to fit. Use a smaller head dim, a 16-bit dtype, fewer captured tensors or a newer PyTorch.';
  const { options, footprint } = best;
  return `Pass ${formatOptions(options)}, with which ${direction} needs ${describeBriefly(footprint)}. ${describeRanking(alternatives)}`;
}

function figuresOf({ footprint }: Fit, { gpu, direction }: TileQuestion): Figure[] {
  return [
    {
      label: `bytes of shared memory in ${direction}`,
      value: footprint.bytes,
      basis: BASES[footprint.basis],
    },
    {
      label: `the most that ${gpu.name} allows`,
      value: gpu.limits.sharedPerBlock,
      basis: 'derived',
    },
  ];
}
