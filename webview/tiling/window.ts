import type { Sizes, Window } from '../../extension/model/tiles/schedule';
import { byAxis, clamp } from '../matrix/viewport';

/** More would be too small to point at. */
const MAX_TILES = 128;

/** The part of the grid that is drawn. It starts and ends on the edge of a tile and of a unit. */
export function windowOf(size: Sizes, tile: Sizes, unit: Sizes | undefined, first: Sizes): Window {
  const edges = byAxis((axis) => {
    const most = MAX_TILES * tile[axis];
    const step = Math.min(most, Math.max(tile[axis], unit?.[axis] ?? 0));
    const reach = step * Math.floor(most / step);
    const last = Math.max(0, step * Math.ceil((size[axis] - reach) / step));
    const start = clamp(step * Math.floor(first[axis] / step), 0, last);
    return { start, end: Math.min(size[axis], start + reach) };
  });
  return {
    tile,
    start: byAxis((axis) => edges[axis].start),
    end: byAxis((axis) => edges[axis].end),
  };
}
