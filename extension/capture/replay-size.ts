/** A replay makes strided tensors dense, so a few stored bytes can ask for any amount of memory. */
import { HeadGrid, sizeOf } from '../model/heads';
import type { Call } from './capture';

const MAX_HEADS = 2 ** 20;
/** One head of each call is replayed even past the time budget, so its size needs a limit. */
const MAX_SCORES_IN_A_HEAD = 2 ** 34;
/** Elements that are held at once, however many were stored. */
const MAX_HELD = 2 ** 31;

/** `stored` counts the elements that the call's files really hold. */
export function fitsReplayLimits(
  { tensors: { q, k, v, mask, keep } }: Call,
  stored: number,
): boolean {
  const shapes = [q.shape, k.shape, v.shape];
  const grid = new HeadGrid(shapes);
  const heads = grid.samples * grid.heads;
  const [queries, headDim] = q.shape.slice(-2);
  const [keys, valueDim] = v.shape.slice(-2);
  const perHead = (queries + keys) * (headDim + valueDim);
  const isByQuery = [mask, keep].some(
    (facts) => facts && (facts.shape.at(-2) ?? 1) > 1 && facts.strides.at(-2) !== 0,
  );
  const held = grid.groupSize(shapes) * perHead + (isByQuery ? queries * keys : 0);
  const isNear = (size: number, floor: number, factor: number): boolean =>
    size <= Math.max(floor, factor * stored);
  return (
    heads <= MAX_HEADS &&
    queries * keys <= MAX_SCORES_IN_A_HEAD &&
    held <= MAX_HELD &&
    isNear(held, 2 ** 24, 256) &&
    shapes.every((shape) => isNear(sizeOf(shape.slice(-2)), 2 ** 12, 1)) &&
    isNear(heads * queries, 2 ** 12, 4)
  );
}
