/** Will this call's kernel launch on that GPU? */
import { isWithin } from '../backends/releases';
import type { Gpu } from '../gpus';
import { chooseTiles } from './choice';
import { type Fit, fitOf, flexFit } from './fit';
import { flashKernel } from './flash-attn';
import { optionsInEffect, unmodelledOption } from './options';
import { isKnownToCrash } from './recorded-crashes';
import { flexRelease } from './releases';
import { settingOf } from './setting';
import { sidesOf } from './sides';
import type { Choice, CompilerFigure, Direction, Refusal, TileCall, Tiles } from './types';

export const KERNEL_FAMILIES = ['flex', 'flash-attn'] as const;
export type KernelFamily = (typeof KERNEL_FAMILIES)[number];

export interface TileQuestion {
  kernel: KernelFamily;
  call: TileCall;
  gpu: Gpu;
  direction: Direction;
  /**
   * The compiler's figures for this call. They stay valid only if just its options or the GPU
   * change.
   */
  figures?: CompilerFigure[];
}

export type TilePlan = {
  /** The tiles that were asked for, valid or not. */
  tiles?: Tiles;
  /** Whole sentences. */
  remarks: string[];
} &
  /** `fallback` is what PyTorch compiles next, if `fit` does not load. */
  (
    | {
        outcome: 'fits' | 'borderline' | 'overflows';
        fit: Fit;
        fallback?: Fit;
        refusal?: undefined;
      }
    /** `fit` is of the tiles that were discarded. */
    | { outcome: 'refused'; fit?: Fit; fallback?: undefined; refusal: Refusal }
    /** The first remark says why. */
    | { outcome: 'unknown'; fit?: undefined; fallback?: undefined; refusal?: undefined }
  );

export function planTiles(question: TileQuestion): TilePlan {
  return question.kernel === 'flex' ? planFlex(question) : planFlash(question);
}

export function opposite(question: TileQuestion): TileQuestion {
  return { ...question, direction: question.direction === 'forward' ? 'backward' : 'forward' };
}

function planFlex(question: TileQuestion): TilePlan {
  const { call, gpu, direction, figures } = question;
  const { caveat } = flexRelease(call.torch);
  const caveats = caveat ? [caveat] : [];
  const choice = chooseTiles(call, gpu.target, direction);
  if ('refusal' in choice) {
    const { refusal, tiles } = choice;
    const fit =
      refusal.kind === 'discarded' ? tiles && flexFit(call, gpu, tiles, figures) : undefined;
    return { outcome: 'refused', refusal, tiles, fit, remarks: caveats };
  }
  const remarks = [...caveats, ...choice.remarks];
  const why = beyondModel(choice, question);
  if (why) return { outcome: 'unknown', tiles: choice.candidates[0], remarks: [why, ...remarks] };
  const tried = choice.candidates.map((tiles) => flexFit(call, gpu, tiles, figures));
  const fitting = tried.filter(({ fits }) => fits);
  if (tried.length > 1) {
    remarks.push(
      `max-autotune times ${tried.length} configurations, and skips those that do not fit. ${fitting.length} surely do.`,
    );
  }
  const smallest = tried.reduce((a, b) => (b.footprint.bytes < a.footprint.bytes ? b : a));
  const fit = fitting.at(0) ?? tried.find(({ fits }) => fits === null) ?? smallest;
  if (isKnownToCrash({ call, target: gpu.target, tiles: fit.tiles }))
    remarks.push("Kernels like this one have crashed this release's compiler.");
  const retried = fit.fits ? undefined : withOneStage(fit.tiles, call);
  return planOf(fit, remarks, retried && flexFit(call, gpu, retried, figures));
}

const MAX_STAGES = 16;
const MAX_ROWS = 1024;

function beyondModel(
  { candidates, isDecoding, otherBackend }: Extract<Choice, { candidates: Tiles[] }>,
  { call, gpu, direction }: TileQuestion,
): string | undefined {
  if (otherBackend) return 'The call does not go to the Triton kernel.';
  if (isDecoding)
    return `With a query length of ${call.queries}, forward goes to the decoding kernel, which is not modelled.`;
  const setting = settingOf(call, gpu.target);
  const option = unmodelledOption(setting, optionsInEffect(setting, direction));
  if (option) return `${option} can change the kernel's buffers, which is not modelled.`;
  const isHuge = (tiles: Tiles): boolean =>
    tiles.num_stages > MAX_STAGES || sidesOf(tiles).some(([, rows]) => rows > MAX_ROWS);
  return candidates.some(isHuge)
    ? `The model ends at ${MAX_STAGES} stages, and at sides of ${MAX_ROWS}.`
    : undefined;
}

/** From 2.13 on, Inductor drops the pipelining of a kernel that does not load, and tries again. */
export function withOneStage(tiles: Tiles, { torch }: TileCall): Tiles | undefined {
  const retries = isWithin(flexRelease(torch).series, { since: '2.13' });
  return retries && tiles.num_stages > 1 ? { ...tiles, num_stages: 1 } : undefined;
}

function planFlash({ call, gpu, direction }: TileQuestion): TilePlan {
  if (gpu.capability === undefined)
    return { outcome: 'unknown', remarks: ["FlashAttention's ROCm kernels are not modelled."] };
  const built = flashKernel(call, gpu, direction);
  if ('refusal' in built) return { outcome: 'refused', refusal: built.refusal, remarks: [] };
  return planOf(fitOf(built.tiles, built.footprint, gpu), [
    'FlashAttention-2 picks its own tiles, from the head dim and the GPU. Its split-key forward for decoding is not modelled.',
    ...(call.captured.length > 0
      ? ["It takes no mask or bias tensor, so the call's are left out."]
      : []),
  ]);
}

function planOf(fit: Fit, remarks: string[], fallback?: Fit): TilePlan {
  const outcome = fit.fits === null ? 'borderline' : fit.fits ? 'fits' : 'overflows';
  return {
    outcome,
    tiles: fit.tiles,
    fit,
    fallback,
    remarks: [...remarks, ...fit.footprint.caveats],
  };
}
