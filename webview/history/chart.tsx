/** One quantity by step. */
import { scaleLinear, scaleLog } from 'd3-scale';
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { formatNumber } from '../../extension/model/format';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { usePalette, useWidth } from '../hooks';

const HEIGHT = 124;
const MARGIN = { left: 52, right: 14, top: 10, bottom: 34 };

interface Props {
  title: string;
  /** By step. Null is NaN or Inf. */
  values: Map<number, number | null>;
  /** The first and the last of the axis. */
  steps: [number, number];
  isLinear?: boolean;
  /** The step whose value is read out. */
  current: number | undefined;
  /** These get a dot. */
  kept: KeptCall[];
  isClickable: (step: number) => boolean;
  onStep: (step: number) => void;
}

export function Chart(props: Props): JSX.Element {
  const { title, values, steps, isLinear, current, kept, isClickable, onStep } = props;
  const [frame, width] = useWidth();
  const { nan } = usePalette();
  const [hovered, setHovered] = useState<number>();
  const positive = [...values.values()]
    .filter((value): value is number => value !== null && value > 0)
    .sort((a, b) => a - b);
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = scaleLinear(steps, [MARGIN.left + 8, right - 8]);
  const [least, most] = [(positive.at(0) ?? 1) / 1.01, (positive.at(-1) ?? 1) * 1.01];
  const y = (isLinear ? scaleLinear([0, most], [0, 1]) : scaleLog([least, most], [0, 1]))
    .range([bottom, MARGIN.top])
    .nice()
    .clamp(true);
  const heightOf = (value: number | null): number =>
    value === null ? MARGIN.top : y(Math.max(value, Number.MIN_VALUE));
  const powers = y.domain().map((bound) => Math.round(Math.log10(bound)));
  const levels = isLinear
    ? y.ticks(2)
    : scaleLinear(powers, [0, 1])
        .ticks(3)
        .filter(Number.isInteger)
        .map((power) => 10 ** power);
  const path = [...values].map(([step, value], index, all) =>
    value === null
      ? ''
      : `${all[index - 1]?.[1] == null ? 'M' : 'L'}${x(step)} ${heightOf(value)}h0`,
  );

  const shown = hovered ?? current;
  const reading = shown === undefined ? undefined : values.get(shown);
  const keptAt = (step: number | undefined): KeptCall | undefined =>
    kept.find((call) => call.step === step);
  const nearestStep = (offsetX: number): number => {
    const nearby = kept.find(({ step }) => Math.abs(x(step) - offsetX) < 5);
    // A long run's history is thinned, so not every step has a value.
    const away = (step: number): number => Math.abs(x(step) - offsetX);
    return (
      nearby?.step ?? [...values.keys()].reduce((a, b) => (away(b) < away(a) ? b : a), steps[0])
    );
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
          class={hovered !== undefined && isClickable(hovered) ? 'clickable' : ''}
          onPointerMove={({ offsetX }) => {
            setHovered(nearestStep(offsetX));
          }}
          onPointerLeave={() => {
            setHovered(undefined);
          }}
          onClick={({ offsetX }) => {
            onStep(nearestStep(offsetX));
          }}
        >
          <g class="axes">
            {levels.map((level) => (
              <g transform={`translate(0 ${y(level)})`}>
                <line class="grid" x1={MARGIN.left} x2={Math.max(MARGIN.left, right)} />
                <text x={MARGIN.left - 7} dy="0.32em" text-anchor="end">
                  {formatNumber(level)}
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
            const hasDot = keptAt(step) ?? values.size === 1;
            return hasDot && <circle class={keptAt(step)?.state} transform={at} r={3.5} />;
          })}
        </svg>
      </div>
    </figure>
  );
}
