import type { JSX } from 'preact';
import { formatNumber } from '../../extension/model/format';
import type { Census } from './cells';
import { INF_COLOUR, NAN_COLOUR, rampOf } from './colours';

export function Legend({ census, isLight }: { census: Census; isLight: boolean }): JSX.Element {
  const { largest, nan, inf } = census;
  const swatch = (name: string, colour: string, count: number): JSX.Element => (
    <span class={`swatch ${count ? '' : 'quiet'}`}>
      <i style={{ background: colour }} /> {name} ({count.toLocaleString('en')})
    </span>
  );
  return (
    <div class="legend">
      <div
        class="colour-bar"
        role="img"
        aria-label={`Colours from ${formatNumber(-largest)} to ${formatNumber(largest)}`}
      >
        <div style={{ background: `linear-gradient(to right, ${rampOf(isLight).join()})` }} />
        <span>{formatNumber(-largest)}</span>
        <span>0</span>
        <span>{formatNumber(largest)}</span>
      </div>
      {swatch('NaN', NAN_COLOUR, nan)}
      {swatch('±Inf', INF_COLOUR, inf)}
    </div>
  );
}
