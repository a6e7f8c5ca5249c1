/** One step of the map: layers by heads, on the colour scale of all steps. */
import { rgb } from 'd3-color';
import { scaleLinear, scaleLog } from 'd3-scale';
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { grouped } from '../../extension/model/format';
import { type MapFrame, OUTLIER_RATIO, outlierTest } from '../../extension/model/head-health';
import type { CallSite, Finding } from '../../extension/protocol/report';
import type { MapCell, MapMeasure } from '../../extension/protocol/webview-messages';
import { describeSite } from '../../extension/text/summary';
import { type Cell, CellPlot, type Geometry } from '../heatmap/cell-plot';
import { colourScale, type Position } from '../heatmap/colours';
import { ColourBar } from '../heatmap/legend';
import { usePalette } from '../hooks';
import { useKept } from '../kept';
import { ZoomButtons } from '../matrix/pan-and-zoom';
import { clamp, deepestZoom, type Viewport, viewportOf, wholeOf } from '../matrix/viewport';
import { rowLabelsOf } from './cells';
import { MEASURES } from './measures';

/** Stands for a head with no value. No measure is negative, and this loses to any in a pixel. */
const ABSENT = -Number.MIN_VALUE;
const CLEAR = rgb(0, 0, 0, 0);
const TALLEST = 400;
const FEWEST = { queries: 32, keys: 32 };
const DECADES = 6;
const MOST_OUTLIERS_MARKED = 1000;
const CHARACTER_PIXELS = 6.2;

export interface MarkedFinding {
  finding: Finding;
  site: number;
  head?: number;
}

interface Props {
  sites: CallSite[];
  measure: MapMeasure;
  frame: MapFrame;
  findings: MarkedFinding[];
  cell: MapCell | undefined;
  onCell: (cell: MapCell) => void;
}

export function MapPlot({ sites, measure, frame, findings, cell, onCell }: Props): JSX.Element {
  const { name, isLinear, format, outliers: side } = MEASURES[measure];
  const palette = usePalette();
  const heads = Math.max(1, ...frame.rows.map((row) => row?.values.length ?? 0));
  const { values, outliers, nonfinite } = useMemo(() => {
    const values = new Float64Array(sites.length * heads).fill(ABSENT);
    frame.rows.forEach((row, at) => {
      row?.values.forEach((value, head) => {
        if (value !== undefined) values[at * heads + head] = value ?? NaN;
      });
    });
    const isOutlier = outlierTest(
      frame.rows.flatMap((row) => row?.values ?? []),
      side,
    );
    const outliers = [...values.keys()].filter((at) => values[at] >= 0 && isOutlier(values[at]));
    return { values, outliers, nonfinite: values.filter(Number.isNaN).length };
  }, [frame, side]);
  const [least, largest] = frame.range;
  const position = useMemo((): Position => {
    const top = largest || 1;
    const low = clamp(least, top / 10 ** DECADES, top / 2);
    const scale = isLinear ? scaleLinear([0, top], [0, 1]) : scaleLog([low, top], [0, 1]);
    scale.clamp(true);
    // Ordinary heads take the faint colours, so that a large one is seen first.
    const power = isLinear ? 1 : 2;
    const within = (value: number): number => scale(value) ** power;
    return Object.assign(within, { invert: (at: number) => scale.invert(at ** (1 / power)) });
  }, [least, largest, isLinear]);
  const colourOf = useMemo(() => {
    const colour = colourScale(position, palette);
    return (value: number) => (value < 0 ? CLEAR : colour(value));
  }, [position, palette]);
  const labels = useMemo(() => rowLabelsOf(sites), [sites]);
  const [moved, onViewport] = useKept<Viewport | undefined>('map zoom', undefined);
  const viewport = viewportOf(moved, wholeOf({ queries: sites.length, keys: heads }, FEWEST));
  const rowOf = (site: number): number => sites.findIndex((each) => each.site === site);
  const picked = cell && { row: rowOf(cell.site), column: cell.head };

  const readout = ({ row, column }: Cell): JSX.Element => {
    const [value, step] = [values[row * heads + column], frame.rows[row]?.step];
    const here = findings.filter(
      ({ site, head = column }) => rowOf(site) === row && head === column,
    );
    return (
      <>
        <strong>
          {describeSite(sites[row])}, head {column}
        </strong>
        <p>
          {value < 0
            ? 'Not measured'
            : `${name} at step ${step ?? 0}: ${Number.isNaN(value) ? 'NaN or Inf' : format(value)}`}
        </p>
        {here.map(({ finding }) => (
          <p class="fault">{finding.code}</p>
        ))}
      </>
    );
  };
  const overlay = ({ x, y, cellWidth, cellHeight, width, height }: Geometry): JSX.Element => {
    const radius = clamp(Math.min(cellWidth, cellHeight) / 5, 3, 4);
    const dot = (at: number): string =>
      `M${x((at % heads) + 0.5) - radius} ${y(Math.floor(at / heads) + 0.5)}a${radius} ${radius} 0 1 0 0 -0.01z`;
    const box = (kind: string, row: number, head: number | undefined, gap: number): JSX.Element => (
      <rect
        class={kind}
        x={(head === undefined ? 0 : x(head)) - gap}
        y={y(row) - gap}
        width={(head === undefined ? width : cellWidth) + 2 * gap}
        height={cellHeight + 2 * gap}
      />
    );
    const gap = cellHeight < 10 ? 4 : 0;
    return (
      <svg x={-5} y={-5} width={width + 10} height={height + 10}>
        <g transform="translate(5 5)">
          <path class="outliers" d={outliers.slice(0, MOST_OUTLIERS_MARKED).map(dot).join('')} />
          {findings.map(({ site, head }) => box('found', rowOf(site), head, gap - 1))}
          {picked && box('picked', picked.row, picked.column, gap + 1.5)}
        </g>
      </svg>
    );
  };
  return (
    <figure class="map">
      <CellPlot
        label={`${name}: ${sites.length} layers by ${heads} heads`}
        {...{ values, colourOf, viewport, onViewport, readout, overlay, picked }}
        height={Math.min(TALLEST, sites.length * (sites.length > 16 ? 14 : 20))}
        widestCell={44}
        margin={28 + CHARACTER_PIXELS * Math.max(3, ...labels.map(({ length }) => length))}
        rowsAre={sites.length > 2 ? 'layer' : ''}
        columnsAre="head"
        labelOfRow={(row) => labels[row]}
        onPick={({ row, column }) => {
          onCell({ site: sites[row].site, head: column });
        }}
      />
      <div class="legend">
        <ColourBar
          isSigned={false}
          labelAt={(at) => (largest ? format(position.invert(at)) : '')}
        />
        <div>
          {nonfinite > 0 && (
            <span class="swatch">
              <i style={{ background: palette.nan }} /> NaN or Inf ({grouped(nonfinite)})
            </span>
          )}{' '}
          {outliers.length > 0 && (
            <span class="swatch">
              <i class="outlier" /> {OUTLIER_RATIO}× from the median ({grouped(outliers.length)})
            </span>
          )}{' '}
          {findings.length > 0 && (
            <span class="swatch">
              <i class="found" /> Finding
            </span>
          )}
        </div>
        {deepestZoom(viewport) > 1 && <ZoomButtons {...{ viewport, onViewport }} />}
      </div>
    </figure>
  );
}
