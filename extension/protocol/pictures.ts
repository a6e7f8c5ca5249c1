/** What the panel can ask the engine to draw. */
import type { Backend } from '../model/backend-choice';
import type { HeadMeasure, HeadPoint, HeadReading, MapFrame } from '../model/head-health';
import type { DifferencePicture, DifferenceRequest } from './comparison';
import type { HeadPicture, HeadRequest, PackedFloats, Tokens } from './heatmap';
import type { LayoutPicture } from './layouts';
import type { WorkgroupReport } from './tiles';

/** Part of an axis, in bins whose size is a power of two. It starts and ends on a bin's edge. */
export interface Binned {
  start: number;
  end: number;
  bin: number;
}

export type View = Record<'queries' | 'keys', Binned>;

/** As kernels/attention.ts defines them. */
export type Measure = 'score' | 'mass' | 'entropy' | 'scoreGradient' | 'visible';

export interface Overflow {
  query: number;
  key: number;
  of: 'score' | 'scoreGradient' | 'rebuilt';
  /** A string, since JSON has no NaN or Inf. */
  value: string;
  dtype: string;
}

export interface MatrixPicture {
  view: View;
  /** Row-major. */
  tiles: Record<Measure, PackedFloats>;
  /** For each of the view's queries, over the view's keys. */
  rows: Record<Measure, PackedFloats>;
  /** The largest sizes that a score and dS can have in the call. */
  limits: Record<'score' | 'scoreGradient', number>;
  firstOverflow?: Overflow;
  tokens?: Tokens;
  remarks: string[];
}

export interface RebuiltPicture {
  /** By query: what the backward pass's weights add up to, or NOT_MODELLED. */
  sums: PackedFloats;
  firstOverflow?: Overflow;
}

/** A running watch asks again with a higher `revision`. */
export interface Pictures {
  map: {
    request: { sites: number[]; measure: HeadMeasure; step?: number; revision?: number };
    picture: MapFrame;
  };
  history: { request: { site: number; head: number; revision?: number }; picture: HeadPoint[] };
  /** For an HTML report, which draws those two itself. `wanted` are steps. */
  readings: { request: { sites: number[]; wanted: number[] }; picture: HeadReading[][] };
  gradients: { request: HeadRequest; picture: HeadPicture };
  matrix: { request: HeadRequest & { view: View }; picture: MatrixPicture };
  layout: { request: { layout: number }; picture: LayoutPicture };
  difference: { request: DifferenceRequest; picture: DifferencePicture };
  workgroups: { request: object; picture: WorkgroupReport };
  rebuilt: { request: HeadRequest & { backend: Backend }; picture: RebuiltPicture };
}
