/** The lines of a storage in which the rows in view lie. What is between them is left out. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { grouped } from '../../extension/model/format';
import { addressOf, alignmentOf } from '../../extension/model/strides';
import { cellAt, CellRow, cellUnder, GUTTER, ROW_HEIGHT } from './cells';
import { LINE, linesOf, type Stored } from './window';

const BREAK_HEIGHT = 12;

interface Props {
  tensor: Stored;
  width: number;
  rows: number[][][];
  nameOf: (row: number) => string;
  active: number | undefined;
  /** Where other strides would put the active element. */
  sought: number | undefined;
  /** Addresses to keep in view, so that the picture stays still under the pointer. */
  alsoShown: number[];
  marksRowStarts: boolean;
  onHover: (address: number | undefined) => void;
  onPick: (address: number) => void;
}

export function Storage(props: Props): JSX.Element {
  const {
    tensor,
    width,
    rows,
    nameOf,
    active,
    sought,
    alsoShown,
    marksRowStarts,
    onHover,
    onPick,
  } = props;
  const cellWidth = Math.min(16, (width - GUTTER - 14) / LINE);
  const lines = useMemo(() => {
    let y = -ROW_HEIGHT;
    const addresses = rows.flat().map((index) => addressOf(tensor, index));
    return linesOf([...addresses, ...alsoShown]).map((line, at, all) => {
      const skipped = at > 0 ? (line - all[at - 1] - 1) * LINE : 0;
      y += ROW_HEIGHT + (skipped > 0 ? BREAK_HEIGHT : 0);
      const cells = Array.from({ length: LINE }, (_, cell) =>
        cellAt(tensor, line * LINE + cell, rows),
      );
      return { first: line * LINE, y, skipped, cells };
    });
  }, [JSON.stringify([tensor, rows, alsoShown])]);
  const unit = alignmentOf(tensor.dtype);
  const boundaries = lines.flatMap(({ y }) =>
    Array.from(
      { length: LINE / unit + 1 },
      (_, at) => `M${GUTTER + at * unit * cellWidth} ${y - 1}v${ROW_HEIGHT}`,
    ),
  );
  const mark = (address: number | undefined, kind: string): JSX.Element | undefined => {
    if (address === undefined) return undefined;
    const line = lines.find(({ first }) => address >= first && address < first + LINE);
    const x = GUTTER + (address % LINE) * cellWidth;
    return line && <rect class={kind} x={x} y={line.y} width={cellWidth} height={ROW_HEIGHT - 2} />;
  };
  const addressUnder = (event: MouseEvent): number | undefined => {
    const { column, y } = cellUnder(event, cellWidth);
    const line = lines.find((each) => y >= each.y && y < each.y + ROW_HEIGHT);
    return line && column >= 0 && column < LINE ? line.first + column : undefined;
  };
  const starts = marksRowStarts ? rows.map(([first]) => addressOf(tensor, first.with(-1, 0))) : [];
  return (
    <svg
      class="cells storage"
      role="img"
      aria-label="Its storage"
      width={width}
      height={lines[lines.length - 1].y + ROW_HEIGHT}
      onMouseMove={(event) => {
        onHover(addressUnder(event));
      }}
      onMouseLeave={() => {
        onHover(undefined);
      }}
      onClick={(event) => {
        const address = addressUnder(event);
        if (address !== undefined) onPick(address);
      }}
    >
      {lines.map(({ first, y, skipped, cells }) => (
        <>
          {skipped > 0 && (
            <text class="skipped" x={GUTTER} y={y - 4}>
              ⋯ {grouped(skipped)} more
            </text>
          )}
          <text class="gutter" x={GUTTER - 5} y={y + 10}>
            {first < 1e7 ? grouped(first) : first}
          </text>
          <CellRow cells={cells} y={y} cellWidth={cellWidth} nameOf={nameOf} />
        </>
      ))}
      <path class="boundaries" d={boundaries.join('')} />
      {starts.map((address) => mark(address % unit === 0 ? undefined : address, 'misaligned'))}
      {mark(sought, 'sought')}
      {mark(active, 'active')}
    </svg>
  );
}
