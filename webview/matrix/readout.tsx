/** The figures of the tile under the cursor, and of its query's whole row. */
import type { JSX } from 'preact';
import { NOT_MODELLED } from '../../extension/common/constants';
import { formatNumber } from '../../extension/model/format';
import type { Tokens } from '../../extension/protocol/heatmap';
import { exactly } from '../heatmap/cells';
import { quoted } from '../heatmap/marks';
import type { Reading, Tiles } from './tiles';
import type { ByAxis } from './viewport';

interface Props {
  cell: ByAxis<number>;
  /** Absent over the strips. */
  tiles: Tiles | undefined;
  /** Absent over the matrix. The keyboard gets both. */
  whole: Tiles | undefined;
  rebuiltSums: Float64Array | undefined;
  tokens: Tokens | undefined;
}

function figuresOf(reading: Reading, isCell: boolean): [string, string][] {
  if (reading.isHidden) return [['Hidden', '']];
  if (isCell) {
    return [
      ['Score', exactly(reading.score)],
      ['Probability', formatNumber(reading.mass, 6)],
      ['dS', formatNumber(reading.scoreGradient, 6)],
    ];
  }
  return [
    ['Largest score', formatNumber(reading.score, 4)],
    ['Probability mass', formatNumber(reading.mass, 4)],
    ['Entropy', formatNumber(reading.entropy, 4)],
    ['Largest dS', formatNumber(reading.scoreGradient, 4)],
    ['Masked', `${formatNumber(100 * reading.masked, 3)}%`],
  ];
}

function Part({ title, figures }: { title: string; figures: [string, string][] }): JSX.Element {
  return (
    <tbody>
      <tr>
        <th colSpan={2}>{title}</th>
      </tr>
      {figures.map(([label, value]) => (
        <tr>
          <td>{label}</td>
          <td class="number">{value}</td>
        </tr>
      ))}
    </tbody>
  );
}

export function Readout({ cell, tiles, whole, rebuiltSums, tokens }: Props): JSX.Element {
  const around = tiles?.around(cell);
  const span = (
    one: string,
    many: string,
    { start, size }: { start: number; size: number },
    texts: string[] | undefined,
  ): string =>
    size === 1
      ? `${one} ${start}${texts ? ` ${quoted(texts.at(start) ?? '')}` : ''}`
      : `${many} ${start}–${start + size - 1}`;
  const row = whole && figuresOf(whole.row(cell.queries), false);
  const sum = rebuiltSums?.[cell.queries] ?? NOT_MODELLED;
  if (sum !== NOT_MODELLED) row?.push(['Rebuilt weights add to', formatNumber(sum, 4)]);
  return (
    <table>
      {tiles && around && (
        <Part
          title={`${span('Query', 'Queries', around.queries, tokens?.queries)}, ${span('key', 'keys', around.keys, tokens?.keys)}`}
          figures={figuresOf(tiles.tile(cell), around.queries.size * around.keys.size === 1)}
        />
      )}
      {row && <Part title={`Query ${cell.queries}, all keys`} figures={row} />}
    </table>
  );
}
