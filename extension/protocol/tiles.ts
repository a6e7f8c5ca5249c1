/** What the tiling and shared-memory views start from. They compute the rest themselves. */
import type { Gpu } from '../model/gpus';
import type { KernelFamily } from '../model/tiles/plan';
import type { CompilerFigure, TileCall } from '../model/tiles/types';
import type { Place } from './report';

/** A call whose tiles can be looked at. */
export interface TileSubject {
  /** Short enough for a dropdown. */
  title: string;
  place?: Place;
  kernel: KernelFamily;
  call: TileCall;
  /** The GPU that it ran on or was checked for. */
  gpu?: Gpu;
  figures: CompilerFigure[];
  /** The kept call, as the heatmap numbers them, whose mask and statistics can be drawn. */
  kept?: number;
  /** Full sentences, for example about what was assumed. */
  remarks: string[];
}

/** One of the user's own Triton kernels, as compiled in their process. */
export interface OwnKernel {
  name: string;
  place?: Place;
  target: string;
  /** Its whole-number constants, with num_stages and num_warps. */
  configuration: Record<string, number>;
  bytes: number;
  warps: number;
  registers?: number;
  /** The GPU that it was compiled for. */
  gpu?: Gpu;
}

export interface GpuChoices {
  /** The GPUs in attnscope.customGpus. */
  custom: Gpu[];
  /** This machine's GPU. */
  local?: Gpu;
}

/** Attnscope's own kernels, against the limits of the adapter that Dawn opened. */
export interface WorkgroupReport {
  adapter: string;
  limitBytes: number;
  limitThreads: number;
  tilings: {
    name: string;
    tile: number;
    threads: number;
    bytes: number;
    buffers: { name: string; bytes: number }[];
    fits: boolean;
    isUsed: boolean;
  }[];
}
