/** The bars beside the matrix: one statistic of each whole row. */
import { NOT_MODELLED } from '../../extension/common/constants';
import { summariseLayer, type Tiles } from './tiles';

export interface Strip {
  name: string;
  /** By query, the bar's length from 0 to 1, or NaN or Infinity. */
  lengths: number[];
  /** Whether any nonzero bar means a fault. */
  isFault?: boolean;
}

export function stripsOf(whole: Tiles, rebuiltSums: Float64Array | undefined): Strip[] {
  const rows = Array.from({ length: whole.view.queries.end }, (_, query) => whole.row(query));
  const strips = (['score', 'entropy', 'scoreGradient', 'masked'] as const).map((layer): Strip => {
    const values = rows.map((row) =>
      row.isHidden && layer !== 'masked' ? 0 : whole.inRange(layer, row[layer]),
    );
    const largest = summariseLayer(layer, values).largest || 1;
    return {
      name: layer === 'scoreGradient' ? '|dS|' : layer,
      lengths: values.map((value) =>
        Number.isFinite(value) ? Math.min(1, Math.abs(value) / largest) : value,
      ),
    };
  });
  // A sum that is off by half, or by a factor of two, fills its bar.
  const lengths = rows.map(({ isHidden }, query) => {
    const sum = rebuiltSums?.[query] ?? NOT_MODELLED;
    if (isHidden || sum === NOT_MODELLED) return 0;
    return Number.isFinite(sum) ? Math.min(1, Math.abs(Math.log2(sum))) : sum;
  });
  return [...strips, { name: 'rebuilt', lengths, isFault: true }];
}
