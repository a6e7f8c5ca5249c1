/** Some rows of a tensor, as the script indexes them. */
import type { JSX } from 'preact';
import { type Cell, CellRow, cellUnder, GUTTER, ROW_HEIGHT } from './cells';

interface Props {
  label: string;
  width: number;
  rows: number[][][];
  cellOf: (index: number[], row: number) => Cell;
  nameOf: (row: number) => string;
  /** Labels a row whose cells were read from elsewhere in the storage. */
  strayName?: (row: number) => string;
  isWrong?: (row: number) => boolean;
  active: number[] | undefined;
  onHover: (index: number[] | undefined) => void;
  onPick: (index: number[]) => void;
}

export function Grid(props: Props): JSX.Element {
  const { label, width, rows, cellOf, nameOf, strayName, isWrong, active, onHover, onPick } = props;
  const columns = rows[0].length;
  const cellWidth = Math.min(16, (width - GUTTER - 14) / columns);
  const indexUnder = (event: MouseEvent): number[] | undefined => {
    const { column, y } = cellUnder(event, cellWidth);
    return column < 0 ? undefined : rows.at(Math.max(0, Math.floor(y / ROW_HEIGHT)))?.at(column);
  };
  const right = GUTTER + columns * cellWidth;
  return (
    <svg
      class="cells grid"
      role="img"
      aria-label={label}
      width={width}
      height={rows.length * ROW_HEIGHT}
      onMouseMove={(event) => {
        onHover(indexUnder(event));
      }}
      onMouseLeave={() => {
        onHover(undefined);
      }}
      onClick={(event) => {
        const index = indexUnder(event);
        if (index) onPick(index);
      }}
    >
      {rows.map((indices, row) => {
        const y = row * ROW_HEIGHT;
        const column = indices.findIndex((index) => index.join() === active?.join());
        const dividers = indices.map(
          (_, at) => `M${GUTTER + at * cellWidth} ${y}v${ROW_HEIGHT - 2}`,
        );
        return (
          <>
            <text class="gutter" x={GUTTER - 5} y={y + 10}>
              {nameOf(row)}
            </text>
            <CellRow
              y={y}
              cellWidth={cellWidth}
              cells={indices.map((index) => cellOf(index, row))}
              nameOf={strayName ? nameOf : () => ''}
            />
            {!strayName && <path class="dividers" d={dividers.join('')} />}
            {strayName && cellOf(indices[0], row).rows.length === 0 && (
              <text class="stray" x={GUTTER + cellWidth + 2} y={y + 10}>
                {strayName(row)}
              </text>
            )}
            {isWrong?.(row) && (
              <text class="cross" x={right + 3} y={y + 11}>
                ✗
              </text>
            )}
            {column >= 0 && (
              <rect
                class="active"
                x={GUTTER + column * cellWidth}
                y={y}
                width={cellWidth}
                height={ROW_HEIGHT - 2}
              />
            )}
          </>
        );
      })}
    </svg>
  );
}
