/** Fits the only fitted part of the estimate: the model's worst misses, by the traits of a kernel. */
import { groupBy } from '../../extension/model/group-by';
import { modelledBytes } from '../../extension/model/tiles/formula/kernel';
import { loopsOf } from '../../extension/model/tiles/formula/loop';
import { type MissTable, traitsOf, unitOf } from '../../extension/model/tiles/range';
import { type Compile, hasOwnTriton } from './compiles';

/** The groups that were in view while the model was written. */
export const isSeen = ({ group }: Compile) =>
  ['survey', 'fitting', 'earlier-trials'].includes(group);

export const isScorable = (compile: Compile) =>
  compile.bytes !== undefined && hasOwnTriton(compile);

export function missOf({ kernel, bytes }: Compile): { traits: string; units: number } {
  const loops = loopsOf(kernel);
  const traits = traitsOf(loops);
  return {
    traits: traits.join(' '),
    units: (bytes! - modelledBytes(loops)) / unitOf(loops, traits),
  };
}

export function tableOf(misses: ReturnType<typeof missOf>[]): MissTable {
  const worst = (units: number[]) => Math.ceil(100 * Math.max(0, ...units)) / 100;
  return Object.fromEntries(
    [...groupBy(misses, ({ traits }) => traits)]
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([traits, same]) => [
        traits,
        {
          more: worst(same.map(({ units }) => units)),
          less: worst(same.map(({ units }) => -units)),
        },
      ]),
  );
}
