/** Every tiled call and compiled kernel of a run, with what the tile model plans for each. */
import type { Capture } from '../../../capture/capture';
import { COMMON_GPU, type Gpu } from '../../../model/gpus';
import { planTiles, type TilePlan, type TileQuestion } from '../../../model/tiles/plan';
import { DIRECTIONS } from '../../../model/tiles/types';
import { type Compiled, ownKernelsOf } from './kernels';
import { tiledOf } from './subjects';
import type { Tiled } from './tiled';

export interface Tilings {
  tiled: Tiled[];
  compiled: Compiled[];
  flex: PlannedFlex[];
}

export interface PlannedFlex extends Tiled {
  /** Its place in `tiled`. */
  index: number;
  plans: { question: TileQuestion; plan: TilePlan }[];
}

export function tilingsOf(capture: Capture, gpu: Gpu | undefined): Tilings {
  const tiled = tiledOf(capture);
  const flex = tiled.flatMap((each, index) =>
    each.isFlex ? { ...each, index, plans: plansOn(each, gpu) } : [],
  );
  return { tiled, compiled: ownKernelsOf(capture), flex };
}

/** With no calls, it was inside a compiled model. */
export function wasCompiled(calls: Tiled['calls']): boolean {
  return calls.length === 0 || calls.some(({ flex }) => flex?.compiled);
}

export function isSameDevice(one: Gpu, other: Gpu | undefined): boolean {
  return one.target === other?.target && one.limits.sharedPerBlock === other.limits.sharedPerBlock;
}

/** The directions that a call needs, each with its plan on the GPU to look at. */
function plansOn(
  { subject, calls, kernels, crash }: Tiled,
  named: Gpu | undefined,
): PlannedFlex['plans'] {
  const isOnCpu = calls.at(0)?.device === 'cpu';
  const gpu = named ?? (isOnCpu ? COMMON_GPU : subject.gpu);
  if (!gpu || calls.at(0)?.tensors.q.dtype === 'float64') return [];
  const hasBackward =
    calls.some(({ learned }) => learned?.length) ||
    subject.call.captured.some(({ learned }) => learned) ||
    kernels.some(({ flex }) => flex?.direction === 'backward');
  const isWhereItRan = isSameDevice(gpu, subject.gpu);
  const ranCompiled = wasCompiled(calls);
  if (isWhereItRan && crash) return [];
  return DIRECTIONS.filter((direction) => hasBackward || direction === 'forward')
    .map((direction) => ({ ...subject, gpu, direction }))
    .map((question) => ({ question, plan: planTiles(question) }))
    .filter(({ plan: { fit, fallback = fit } }) =>
      // What really ran is better evidence than its model.
      isWhereItRan && (ranCompiled || !named) ? fallback?.footprint.basis === 'compiler' : true,
    );
}
