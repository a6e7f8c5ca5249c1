/** What the logical grid and the storage have in common: rows of coloured cells. */
import type { JSX } from 'preact';
import { contentAt, rowOf, type Stored } from './window';

export const GUTTER = 62;
export const ROW_HEIGHT = 15;

export interface Cell {
  kind: string;
  /** The rows in view that have an element here. Several, where they are broadcast or overlap. */
  rows: number[];
  isShared: boolean;
}

export function cellAt(tensor: Stored, address: number, rows: number[][][]): Cell {
  const content = contentAt(tensor, address, rows.length + 1);
  if (content.kind !== 'own') return { kind: content.kind, rows: [], isShared: false };
  const own = new Set(content.indices.flatMap((index) => rowOf(rows, index, tensor)));
  return { kind: 'elsewhere', rows: [...own].sort(), isShared: content.indices.length > 1 };
}

interface Props {
  cells: Cell[];
  y: number;
  cellWidth: number;
  nameOf: (row: number) => string;
}

/** Neighbours that look alike are one shape, and carry their row's name if it fits. */
export function CellRow({ cells, y, cellWidth, nameOf }: Props): JSX.Element {
  const starts = [...cells.keys()].filter(
    (at) => JSON.stringify(cells[at]) !== JSON.stringify(cells[at - 1]),
  );
  const height = ROW_HEIGHT - 2;
  const runs = starts.map((start, at) => {
    const [x, width] = [
      GUTTER + start * cellWidth,
      ((starts[at + 1] ?? cells.length) - start) * cellWidth,
    ];
    const { kind, rows, isShared } = cells[start];
    const name = rows.length === 1 ? nameOf(rows[0]) : '';
    return (
      <>
        {rows.length === 0 && <rect class={kind} x={x} y={y} width={width} height={height} />}
        {rows.map((row, part) => (
          <rect
            class={`row-${row}`}
            x={x}
            width={width}
            y={y + (part * height) / rows.length}
            height={height / rows.length}
          />
        ))}
        {isShared && <rect class="shared" x={x} y={y} width={width} height={height} />}
        {name && width > name.length * 6 + cellWidth && (
          <text class="on-colour" x={x + cellWidth + 2} y={y + 10}>
            {name}
          </text>
        )}
      </>
    );
  });
  return <g>{runs}</g>;
}

/** Where the pointer is, in cells. */
export function cellUnder(event: MouseEvent, cellWidth: number): { column: number; y: number } {
  const box = (event.currentTarget as Element).getBoundingClientRect();
  return {
    column: Math.floor((event.clientX - box.left - GUTTER) / cellWidth),
    y: event.clientY - box.top,
  };
}
