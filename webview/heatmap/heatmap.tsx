import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { usePalette } from '../hooks';
import { useKept } from '../kept';
import { ZoomButtons } from '../matrix/pan-and-zoom';
import { deepestZoom, extentOf, type Viewport, viewportOf, wholeOf } from '../matrix/viewport';
import { type Cell, CellPlot } from './cell-plot';
import { exactly, type Layer, type Matrix, summarise } from './cells';
import { colourScale, positionScale } from './colours';
import { Legend } from './legend';
import { MarkLink, MarkOutline, quoted, tokenLabels } from './marks';

export const LAYER_NAMES: Record<Layer, string> = {
  measured: 'PyTorch',
  replayed: 'Replay',
  error: 'Error',
};

const TALLEST = 320;
/** A head's width fits whole, so that zooming goes by rows. */
const FEWEST = { queries: 24, keys: 128 };
const LABELLED_ROW = 13;

interface Props {
  matrix: Matrix;
  layer: Layer;
  values: Float64Array;
  isLog: boolean;
  name: string;
  rowsAre: string;
  columnsAre: string;
  layerNames?: Record<Layer, string>;
  /** By row. */
  tokens?: string[];
  markedRow?: number;
}

export function Heatmap(props: Props): JSX.Element {
  const { matrix, layer, values, isLog, name, rowsAre, columnsAre, tokens, markedRow } = props;
  const { layerNames = LAYER_NAMES } = props;
  const { rows, columns } = matrix;
  const palette = usePalette();
  const [moved, onViewport] = useKept<Viewport | undefined>('heatmap zoom', undefined);
  const viewport = viewportOf(moved, wholeOf({ queries: rows, keys: columns }, FEWEST));
  const rowHeight = Math.min(24, Math.max(tokens ? LABELLED_ROW : 0, Math.ceil(200 / rows)));
  const height = rows <= 64 ? Math.min(rows * rowHeight, 32 * LABELLED_ROW) : TALLEST;
  const summary = useMemo(() => summarise(values), [values]);
  const position = useMemo(() => positionScale(summary.largest, isLog), [summary, isLog]);
  const colourOf = useMemo(() => colourScale(position, palette), [position, palette]);

  const readout = ({ row, column }: Cell): JSX.Element => (
    <>
      <strong>
        {name}: {rowsAre} {row}
        {tokens && ` ${quoted(tokens.at(row) ?? '')}`},{' '}
        {columnsAre === 'head dimension' ? 'dim' : columnsAre} {column}
      </strong>
      <table>
        {(['measured', 'replayed', 'error'] as const).map(
          (each) =>
            matrix.layers[each] && (
              <tr>
                <td>{layerNames[each]}</td>
                <td class="number">{exactly(matrix.layers[each][row * columns + column])}</td>
              </tr>
            ),
        )}
      </table>
    </>
  );
  return (
    <figure class="heatmap">
      <CellPlot
        label={`${name}, ${layerNames[layer]}: ${rows} by ${columns}`}
        {...{ values, colourOf, viewport, onViewport, height, rowsAre, columnsAre, readout }}
        margin={tokens ? 112 : 52}
        labelOfRow={tokenLabels(tokens)}
        overlay={({ y, cellHeight, width }) =>
          markedRow !== undefined && (
            <MarkOutline isRow at={y(markedRow)} size={cellHeight} width={width} height={height} />
          )
        }
      />
      <Legend scale={{ summary, position }} />
      <div class="under-plot">
        {deepestZoom(viewport) > 1 && <ZoomButtons {...{ viewport, onViewport }} />}
        <p class="remark">
          {markedRow !== undefined && (
            <MarkLink
              name={`${rowsAre} ${markedRow}`}
              mark={{ axis: 'queries', index: markedRow }}
              {...{ viewport, onViewport }}
            />
          )}{' '}
          {extentOf(viewport).queries > height &&
            'Each pixel shows the largest of its rows, or their NaN. Double-click to zoom.'}
        </p>
      </div>
    </figure>
  );
}
