/** Which part of the matrix is on screen, and which tiles to ask for. */
import type { HeadRequest } from '../../extension/protocol/heatmap';
import type { Binned, View } from '../../extension/protocol/pictures';

export type ByAxis<T> = Record<'queries' | 'keys', T>;

export interface Viewport {
  /** The size of the whole matrix. */
  size: ByAxis<number>;
  zoom: number;
  start: ByAxis<number>;
  /** Zooming in stops at this many cells. */
  fewest: ByAxis<number>;
}

/** Part of one head's matrix. */
export interface Region extends HeadRequest {
  start: ByAxis<number>;
  size: ByAxis<number>;
}

const FEWEST_CELLS = { queries: 8, keys: 8 };

export function byAxis<T>(make: (axis: 'queries' | 'keys') => T): ByAxis<T> {
  return { queries: make('queries'), keys: make('keys') };
}

export function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(high, value));
}

export function wholeOf(size: ByAxis<number>, fewest = FEWEST_CELLS): Viewport {
  return { size, zoom: 1, start: { queries: 0, keys: 0 }, fewest };
}

/** A zoom holds for as long as the size does. */
export function viewportOf(moved: Viewport | undefined, whole: Viewport): Viewport {
  const { queries, keys } = whole.size;
  return moved?.size.queries === queries && moved.size.keys === keys ? moved : whole;
}

export function deepestZoom({ size, fewest }: Viewport): number {
  return Math.max(1, size.queries / fewest.queries, size.keys / fewest.keys);
}

/** How many cells are on screen. */
export function extentOf({ size, zoom, fewest }: Viewport): ByAxis<number> {
  return byAxis((axis) => Math.max(size[axis] / zoom, Math.min(size[axis], fewest[axis])));
}

/** The position in the matrix under a point on screen, given as shares of the plot. */
export function positionAt(viewport: Viewport, point: ByAxis<number>): ByAxis<number> {
  return byAxis((axis) => viewport.start[axis] + point[axis] * extentOf(viewport)[axis]);
}

/** Puts `position` under `point`, as far as the matrix's edges allow. */
export function placed(
  viewport: Viewport,
  zoom: number,
  position: ByAxis<number>,
  point: ByAxis<number>,
): Viewport {
  const zoomed = { ...viewport, zoom: clamp(zoom, 1, deepestZoom(viewport)) };
  const extent = extentOf(zoomed);
  const start = byAxis((axis) =>
    clamp(position[axis] - point[axis] * extent[axis], 0, viewport.size[axis] - extent[axis]),
  );
  return { ...zoomed, start };
}

export const CENTRE = { queries: 0.5, keys: 0.5 };

export function zoomedBy(viewport: Viewport, factor: number, point = CENTRE): Viewport {
  return placed(viewport, viewport.zoom * factor, positionAt(viewport, point), point);
}

/** Zooms to a region, with a small margin. */
export function framing(viewport: Viewport, { start, size }: Region): Viewport {
  const zooms = byAxis((axis) => viewport.size[axis] / size[axis] / 1.25);
  const centre = byAxis((axis) => start[axis] + size[axis] / 2);
  return placed(viewport, Math.min(zooms.queries, zooms.keys), centre, CENTRE);
}

/** Pans no further than it takes to show this cell. */
export function revealing(viewport: Viewport, cell: ByAxis<number>): Viewport {
  const extent = extentOf(viewport);
  const start = byAxis((axis) =>
    clamp(viewport.start[axis], cell[axis] + 1 - extent[axis], cell[axis]),
  );
  return { ...viewport, start };
}

/** Covers the viewport with the smallest tiles of which `most` span it. */
export function viewFor(viewport: Viewport, most: number): View {
  return byAxis((axis): Binned => {
    const [start, extent] = [viewport.start[axis], extentOf(viewport)[axis]];
    const bin = 2 ** Math.max(0, Math.ceil(Math.log2(extent / most)));
    // Coarse edges let a small pan reuse the picture.
    const step = (bin * most) / 8;
    const end = Math.min(viewport.size[axis], step * Math.ceil((start + extent) / step));
    return { start: step * Math.floor(start / step), end, bin };
  });
}
