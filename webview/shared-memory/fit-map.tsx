/** Block size by stages, with what fits. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { considered, SIDE_ROWS, STAGES, tilesOf } from '../../extension/model/tiles/advice';
import { sameTiles } from '../../extension/model/tiles/fit';
import type { TileQuestion } from '../../extension/model/tiles/plan';
import type { KernelOptions, Tiles } from '../../extension/model/tiles/types';
import { describeNeed, describeTiles } from '../../extension/text/tiles/describe';
import { markOf } from './marks';

interface Props {
  question: TileQuestion;
  tiles: Tiles;
  onOptions: (options: KernelOptions) => void;
}

export function FitMap({ question, tiles, onOptions }: Props): JSX.Element | null {
  const { direction, gpu } = question;
  const rows = useMemo(
    () =>
      SIDE_ROWS.flatMap((queries) => SIDE_ROWS.map((keys): [number, number] => [queries, keys]))
        .map((sides) => ({
          name: sides.join('×'),
          cells: STAGES.map((stages) =>
            considered(question, tilesOf(direction, sides, stages, tiles.num_warps)),
          ),
        }))
        .filter(({ cells }) => cells.some(Boolean)),
    [question, tiles],
  );
  if (rows.length === 0) return null;
  return (
    <figure class="fit-map">
      <h2>
        Block size by stages <span class="quiet">in KiB, with {tiles.num_warps} warps</span>
      </h2>
      <table>
        <thead>
          <tr>
            <th scope="col">{direction === 'forward' ? 'M×N' : 'M1×N1'}</th>
            {STAGES.map((stages) => (
              <th scope="col">{stages}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(({ name, cells }) => (
            <tr>
              <th scope="row">{name}</th>
              {cells.map((cell) => {
                if (!cell) return <td class="quiet">–</td>;
                const { mark, word, kind } = markOf(cell.fits);
                const kib = Math.ceil(cell.footprint.bytes / 1024);
                return (
                  <td>
                    <button
                      class={kind}
                      aria-label={`${mark} ${kib} KiB for ${describeTiles(cell.tiles)}: ${word}`}
                      aria-pressed={sameTiles(cell.tiles, tiles)}
                      title={describeNeed(cell, gpu)}
                      onClick={() => {
                        onOptions(cell.options);
                      }}
                    >
                      {mark} {kib}
                    </button>
                  </td>
                );
              })}
            </tr>
          ))}
        </tbody>
      </table>
      <p class="remark">✓ fits, ? borderline, ✗ does not fit, – not available in this release.</p>
    </figure>
  );
}
