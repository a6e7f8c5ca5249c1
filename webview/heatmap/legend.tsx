import type { JSX } from 'preact';
import { formatNumber } from '../../extension/model/format';
import type { Census } from './cells';
import type { Palette, Position } from './colours';

interface Props {
  census: Census;
  palette: Palette;
  position: Position;
}

export function Legend({ census: { largest, nan, inf }, palette, position }: Props): JSX.Element {
  const swatch = (name: string, colour: string, count: number): JSX.Element => (
    <span class={`swatch ${count ? '' : 'quiet'}`}>
      <i style={{ background: colour }} /> {name} ({count.toLocaleString('en')})
    </span>
  );
  const labelAt = (at: number): string =>
    at === 0 ? '0' : largest ? formatNumber(position.invert(at)) : '';
  return (
    <div class="legend">
      <div
        class="colour-bar"
        role="img"
        aria-label={`Colours from ${formatNumber(-largest)} to ${formatNumber(largest)}`}
      >
        <div style={{ background: `linear-gradient(to right, ${palette.ramp.join()})` }} />
        {[-1, -0.5, 0, 0.5, 1].map((at) => (
          <span style={{ left: `${50 + 50 * at}%` }}>{labelAt(at)}</span>
        ))}
      </div>
      <div>
        {swatch('NaN', palette.nan, nan)}
        {swatch('±Inf', palette.inf, inf)}
      </div>
    </div>
  );
}
