/** What B is given in its second run: A's attention outputs, and its positions moved to A's. */
import type { Floats } from '../model/matrix';
import { upTo } from './causes/heads';
import type { ForwardComparison } from './forward';
import type { Shift } from './outside-calls';

export interface Substitutes {
  /** By the number that B's process gives the call. */
  outputs: { call: number; read: () => Floats[] }[];
  shifts: Shift[];
}

/** Undefined unless A's output can stand in for every one of B's. */
export function substitutesFor(
  { layers }: ForwardComparison,
  shift?: Shift,
): Substitutes | undefined {
  const outputs = layers.flatMap(({ pair, isReordered }) => {
    const call = pair.calls[1].traced?.call;
    if (call === undefined || isReordered || !pair.hasValues('out') || !pair.sharesEveryHead)
      return [];
    const read = (): Floats[] =>
      upTo(pair.heads.count).map((head) => pair.sides[0].matrix('out', head));
    return { call, read };
  });
  const isOneProcess = layers.every(({ pair }) => pair.calls[1].process.rank === undefined);
  return outputs.length === layers.length && isOneProcess
    ? { outputs, shifts: shift ? [shift] : [] }
    : undefined;
}
