/** A site's largest score and gradient norm by step. */
import type { JSX } from 'preact';
import type { KeptCall } from '../../extension/protocol/heatmap';
import type { ViewProps } from '../view';
import { Chart } from './chart';

const SERIES = [
  ['largestScore', 'Largest score'],
  ['gradientNorm', 'Gradient norm (dQ, dK, dV)'],
] as const;

export type SiteProps = ViewProps & { site: number; showsLatest?: boolean };

export function History(props: SiteProps): JSX.Element | null {
  const { overview, selection, select, site, showsLatest } = props;
  const points = overview.history.at(site);
  if (!points?.length) return null;
  const kept = overview.calls.filter((call) => call.site === site);
  const keptAt = (step: number): KeptCall | undefined => kept.find((call) => call.step === step);
  const selected = selection.call?.site === site ? selection.call.step : undefined;
  return (
    <section aria-label="By step">
      <div class="charts">
        {SERIES.map(([series, title]) => {
          const values = new Map(
            points.flatMap(({ step, [series]: value }) =>
              value === undefined ? [] : [[step, value] as const],
            ),
          );
          return (
            <Chart
              title={title}
              values={values}
              steps={[points[0].step, points[points.length - 1].step]}
              current={showsLatest ? [...values.keys()].at(-1) : selected}
              kept={kept}
              isClickable={(step) => keptAt(step) !== undefined}
              onStep={(step) => {
                const call = keptAt(step);
                if (call) select({ call });
              }}
            />
          );
        })}
      </div>
      {kept.length > 0 && (
        <p class="remark">
          Dots are steps whose tensors were kept: click one to open it. A cross is NaN or Inf.
        </p>
      )}
    </section>
  );
}
