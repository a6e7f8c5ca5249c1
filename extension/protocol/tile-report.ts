/** The report of `attnscope tiles`. Its fields are a contract: never rename or remove one. */
import type { Occupancy } from '../model/tiles/occupancy';
import type { TilePlan, TileQuestion } from '../model/tiles/plan';
import type { Footprint, KernelOptions, SharedBuffer, Tiles } from '../model/tiles/types';
import type { Finding, Problem } from './report';

export interface FitReport {
  tiles: Tiles;
  sharedBytes: number;
  /** Where the compiler's figure lies. */
  range: [low: number, high: number];
  basis: Footprint['basis'];
  /** Null when borderline. */
  fits: boolean | null;
  buffers: SharedBuffer[];
  tensorMemory?: Footprint['tensorMemory'];
  occupancy: Occupancy;
}

type NoKernel = { tiles: null; sharedBytes: null; fits: false | null };

export type TilesReport = (FitReport | NoKernel) & {
  version: 1;
  kernel: TileQuestion['kernel'];
  direction: TileQuestion['direction'];
  gpu: { name: string; target: string };
  /** The release whose rules were applied, and its Triton. */
  release?: { torch: string; triton: string };
  description: string;
  outcome: TilePlan['outcome'];
  /** The outcome in words, with that of the other direction if it is in trouble. */
  summary: string;
  /** Present where the direction that was not asked about is in trouble. */
  otherDirection?: string;
  limitBytes: number;
  /** What PyTorch compiles in place of tiles that do not fit. */
  fallback?: FitReport;
  alternatives: (FitReport & { options: KernelOptions })[];
  rankedBy: string;
  findings: Finding[];
  notes: string[];
  problem?: Problem;
};
