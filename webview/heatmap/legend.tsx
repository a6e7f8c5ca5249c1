import type { ComponentChildren, JSX } from 'preact';
import { formatNumber, grouped } from '../../extension/model/format';
import { usePalette } from '../hooks';
import type { ValueSummary } from './cells';
import type { Position } from './colours';

interface Props {
  scale: { summary: ValueSummary; position: Position };
  /** False for values that cannot be negative. */
  isSigned?: boolean;
  children?: ComponentChildren;
}

export function Legend({ scale, isSigned = true, children }: Props): JSX.Element {
  const palette = usePalette();
  const { largest, nan, inf } = scale.summary;
  const swatch = (name: string, colour: string, count: number): JSX.Element => (
    <span class={`swatch ${count ? '' : 'quiet'}`}>
      <i style={{ background: colour }} /> {name} ({grouped(count)})
    </span>
  );
  const labelAt = (at: number): string =>
    at === 0 ? '0' : largest ? formatNumber(scale.position.invert(at)) : '';
  return (
    <div class="legend">
      <ColourBar isSigned={isSigned} labelAt={labelAt} />
      <div>
        {swatch('NaN', palette.nan, nan)}
        {swatch('±Inf', palette.inf, inf)}
        {children}
      </div>
    </div>
  );
}

/** `labelAt` takes a position, up to 1, from 0 or -1. */
export function ColourBar(props: {
  isSigned: boolean;
  labelAt: (at: number) => string;
}): JSX.Element {
  const { ramp } = usePalette();
  const { isSigned, labelAt } = props;
  const [colours, ticks] = isSigned ? [ramp, [-1, -0.5, 0, 0.5, 1]] : [ramp.slice(2), [0, 0.5, 1]];
  return (
    <div
      class="colour-bar"
      role="img"
      aria-label={`Colours from ${labelAt(ticks[0]) || 0} to ${labelAt(1) || 0}`}
    >
      <div style={{ background: `linear-gradient(to right, ${colours.join()})` }} />
      {ticks.map((at, index) => (
        <span style={{ left: `${(100 * index) / (ticks.length - 1)}%` }}>{labelAt(at)}</span>
      ))}
    </div>
  );
}
