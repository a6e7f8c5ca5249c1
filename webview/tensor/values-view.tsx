/** One matrix of a tensor, with a field for each axis that chooses it. */
import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { formatShape, grouped } from '../../extension/model/format';
import type { TensorMatrix } from '../../extension/protocol/paused';
import { LogCheckbox, NumberField } from '../controls';
import { unpackFloats } from '../heatmap/cells';
import { Heatmap, LAYER_NAMES } from '../heatmap/heatmap';
import { KeptScope } from '../kept';

interface Props {
  name: string;
  matrix: TensorMatrix;
  /** The index that is being read. */
  wanted: number[] | undefined;
  /** The matrix's index is that of the first NaN. */
  isMarked: boolean;
  isNested: boolean;
  onIndex: (index: number[]) => void;
}

export function ValuesView({
  name,
  matrix: read,
  wanted = read.index,
  isMarked,
  isNested,
  onIndex,
}: Props): JSX.Element {
  const { index, shape, top, left, rows, columns } = read;
  const [isLog, setIsLog] = useState(false);
  const values = useMemo(() => unpackFloats(read.values), [read]);
  const matrix = useMemo(() => ({ rows, columns, layers: { measured: values } }), [values]);
  const leading = Math.max(shape.length - 2, Number(isNested));
  const own = shape.slice(leading);
  const blocks = [
    { start: top, size: rows },
    { start: left, size: columns },
  ].slice(2 - own.length);
  const isCut = (axis: number): boolean => blocks[axis - leading].size < shape[axis];
  const parts = shape.map((_, axis) => {
    if (axis < leading) return index[axis];
    const { start, size } = blocks[axis - leading];
    return isCut(axis) ? `${start}:${start + size}` : ':';
  });
  const shown = shape.length > 0 ? name + formatShape(parts) : name;
  const block = [rows, columns, top, left].join();
  const labelOf = (axis: number): string => {
    if (axis >= leading) return axis === shape.length - 1 ? 'Column' : 'Row';
    return isNested && axis === 0 ? 'Item' : `Axis ${axis}`;
  };
  return (
    <>
      <div class="toolbar">
        {[...shape.keys()]
          .filter((axis) => (axis < leading ? shape[axis] > 1 : isCut(axis)))
          .map((axis) => (
            <NumberField
              key={axis}
              label={labelOf(axis)}
              value={wanted[axis]}
              least={0}
              most={shape[axis] - 1}
              onChange={(at) => {
                onIndex(wanted.with(axis, at));
              }}
            />
          ))}
        <LogCheckbox checked={isLog} onChange={setIsLog} />
      </div>
      <p class="caption">
        <code>{shown}</code>
        {values.length === 0
          ? ' is empty.'
          : own.length === 2 && `, ${grouped(rows)} by ${grouped(columns)}`}
      </p>
      {values.length > 0 && (
        <KeptScope.Provider key={block} value={block}>
          <Heatmap
            matrix={matrix}
            layer="measured"
            values={values}
            isLog={isLog}
            name={shown}
            markedRow={isMarked && own.length === 2 ? index[leading] - top : undefined}
            rowsAre="row"
            columnsAre="column"
            layerNames={{ ...LAYER_NAMES, measured: 'Value' }}
          />
        </KeptScope.Provider>
      )}
      {top + left > 0 && (
        <p class="remark">
          The picture counts from the block's corner, at row {grouped(top)} and column{' '}
          {grouped(left)}.
        </p>
      )}
    </>
  );
}
