import { scaleLinear, scaleLog } from 'd3-scale';
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { formatNumber } from '../../extension/model/format';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { usePalette, useWidth } from '../hooks';
import type { ViewProps } from '../view';

const HEIGHT = 124;
const MARGIN = { left: 52, right: 14, top: 10, bottom: 34 };

export type SiteProps = ViewProps & { site: number; showsLatest?: boolean };

export function History(props: SiteProps): JSX.Element | null {
  const { overview, site } = props;
  if (!overview.history.at(site)?.length) return null;
  return (
    <section aria-label="By step">
      <div class="charts">
        <Chart {...props} series="largestScore" title="Largest score" />
        <Chart {...props} series="gradientNorm" title="Gradient norm (dQ, dK, dV)" />
      </div>
      {overview.calls.some((call) => call.site === site) && (
        <p class="remark">
          Dots are steps whose tensors were kept: click one to open it. A cross is NaN or Inf.
        </p>
      )}
    </section>
  );
}

type ChartProps = SiteProps & { series: 'largestScore' | 'gradientNorm'; title: string };

function Chart(props: ChartProps): JSX.Element {
  const { overview, selection, select, site, showsLatest, series, title } = props;
  const points = overview.history[site];
  const kept = overview.calls.filter((call) => call.site === site);
  const current = selection.call?.site === site ? selection.call : undefined;
  const [frame, width] = useWidth();
  const { nan } = usePalette();
  const [hovered, setHovered] = useState<number>();
  const values = new Map(
    points.flatMap((point) =>
      point[series] === undefined ? [] : [[point.step, point[series]] as const],
    ),
  );
  const positive = [...values.values()]
    .filter((value): value is number => value !== null && value > 0)
    .sort((a, b) => a - b);
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = scaleLinear(
    [points[0].step, points[points.length - 1].step],
    [MARGIN.left + 8, right - 8],
  );
  const y = scaleLog(
    [(positive.at(0) ?? 1) / 1.01, (positive.at(-1) ?? 1) * 1.01],
    [bottom, MARGIN.top],
  )
    .nice()
    .clamp(true);
  const heightOf = (value: number | null): number =>
    value === null ? MARGIN.top : y(Math.max(value, Number.MIN_VALUE));
  const [low, high] = y.domain().map((bound) => Math.round(Math.log10(bound)));
  const powers = scaleLinear([low, high], [0, 1]).ticks(3).filter(Number.isInteger);
  const path = [...values].map(([step, value], index, all) =>
    value === null
      ? ''
      : `${all[index - 1]?.[1] == null ? 'M' : 'L'}${x(step)} ${heightOf(value)}h0`,
  );

  const shown = hovered ?? (showsLatest ? [...values.keys()].at(-1) : current?.step);
  const reading = shown === undefined ? undefined : values.get(shown);
  const keptAt = (step: number | undefined): KeptCall | undefined =>
    kept.find((call) => call.step === step);
  const nearestStep = (offsetX: number): number => {
    const nearby = kept.find(({ step }) => Math.abs(x(step) - offsetX) < 5);
    // A long run's history is thinned, so not every step has a value.
    const away = (step: number): number => Math.abs(x(step) - offsetX);
    return nearby?.step ?? [...values.keys()].reduce((a, b) => (away(b) < away(a) ? b : a), 0);
  };

  return (
    <figure class="chart">
      <figcaption>
        <strong>{title}</strong>
        {reading !== undefined && (
          <span class="quiet">
            step {shown}: {reading === null ? 'NaN or Inf' : formatNumber(reading, 3)}
          </span>
        )}
      </figcaption>
      <div ref={frame}>
        <svg
          width="100%"
          height={HEIGHT}
          role="img"
          aria-label={`${title} by step`}
          class={keptAt(hovered) ? 'clickable' : ''}
          onPointerMove={({ offsetX }) => {
            setHovered(nearestStep(offsetX));
          }}
          onPointerLeave={() => {
            setHovered(undefined);
          }}
          onClick={({ offsetX }) => {
            const call = keptAt(nearestStep(offsetX));
            if (call) select({ call });
          }}
        >
          <g class="axes">
            {powers.map((power) => (
              <g transform={`translate(0 ${y(10 ** power)})`}>
                <line class="grid" x1={MARGIN.left} x2={Math.max(MARGIN.left, right)} />
                <text x={MARGIN.left - 7} dy="0.32em" text-anchor="end">
                  {formatNumber(10 ** power)}
                </text>
              </g>
            ))}
            <line x1={MARGIN.left} x2={Math.max(MARGIN.left, right)} y1={bottom} y2={bottom} />
            {x
              .ticks(Math.max(2, width / 70))
              .filter(Number.isInteger)
              .map((step) => (
                <text x={x(step)} y={bottom + 16} text-anchor="middle">
                  {step}
                </text>
              ))}
            <text x={(MARGIN.left + right) / 2} y={HEIGHT - 4} text-anchor="middle">
              step
            </text>
          </g>
          {shown !== undefined && (
            <line class="marker" x1={x(shown)} x2={x(shown)} y1={MARGIN.top} y2={bottom} />
          )}
          <path class="series" d={path.join('')} />
          {[...values].map(([step, value]) => {
            const at = `translate(${x(step)} ${heightOf(value)})`;
            if (value === null)
              return <path class="cross" transform={at} stroke={nan} d="M-4 -4L4 4M-4 4L4 -4" />;
            return keptAt(step) && <circle class={keptAt(step)?.state} transform={at} r={3.5} />;
          })}
        </svg>
      </div>
    </figure>
  );
}
