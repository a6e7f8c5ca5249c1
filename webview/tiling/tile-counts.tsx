/** How many tiles there are of each kind, as the grid's key. */
import type { JSX } from 'preact';
import { grouped } from '../../extension/model/format';
import type { GridTile } from '../../extension/model/tiles/schedule';
import { Key } from '../hatches';
import type { Schedule } from './operands';

export const KINDS = {
  full: 'full',
  partial: 'partial',
  wasted: 'empty, yet computed',
  skipped: 'empty, skipped',
};

export function kindOf({ fill, work }: GridTile): keyof typeof KINDS {
  return fill !== 'empty' ? fill : work === 'skipped' ? 'skipped' : 'wasted';
}

type Props = Schedule & { isReal: boolean };

export function TileCounts({ grid, window, call, unit, kernel, isReal }: Props): JSX.Element {
  const { start, end, tile } = window;
  const count = (test: (each: GridTile) => boolean): string => grouped(grid.filter(test).length);
  const isPart = end.queries - start.queries < call.queries || end.keys - start.keys < call.keys;
  const flexRule = unit
    ? `FlexAttention skips whole blocks of ${unit.queries}×${unit.keys}, outlined, and computes every tile of the others.`
    : 'Without a block mask, FlexAttention skips nothing.';
  return (
    <>
      <div class="keys tile-counts">
        {Object.entries(KINDS).map(([kind, name]) => (
          <Key kind={`tile-${kind}`}>{`${count((each) => kindOf(each) === kind)} ${name}`}</Key>
        ))}
        <Key kind="gap">{`${count(({ isRagged }) => isRagged)} ragged`}</Key>
      </div>
      <p class="remark">
        Tiles of {tile.queries} queries by {tile.keys} keys, under{' '}
        {isReal ? "the call's own mask" : 'an example mask'}.{' '}
        {isPart &&
          `The picture and its counts cover queries ${start.queries} to ${end.queries - 1} and keys ${start.keys} to ${end.keys - 1}. `}
        {kernel === 'flex' && flexRule} Programs run side by side, in no fixed order.
      </p>
    </>
  );
}
