/** The head that is picked in the map: its history, and the way on to its pictures and its line. */
import type { JSX } from 'preact';
import { keptHeadAt } from '../../extension/common/kept-heads';
import type { HeadPoint } from '../../extension/model/head-health';
import type { HeadPictureKind, MapCell } from '../../extension/protocol/webview-messages';
import { nameHead } from '../../extension/text/heads';
import { Button } from '../controls';
import { Failure } from '../failure';
import { Chart } from '../history/chart';
import { LineLink } from '../links';
import { usePicture } from '../pictures';
import type { ViewProps } from '../view';
import { MEASURES } from './measures';

type Value = number | null | undefined;

const CHARTS: { title: string; isLinear?: boolean; valueOf: (point: HeadPoint) => Value }[] = [
  ...(['score', 'entropy', 'first'] as const).map((measure) => ({
    title: MEASURES[measure].name,
    isLinear: MEASURES[measure].isLinear,
    valueOf: (point: HeadPoint) => point[measure],
  })),
  { title: 'Gradient norm', valueOf: gradientNormOf },
];

function gradientNormOf({ dq, dk, dv }: HeadPoint): Value {
  const norms = [dq, dk, dv].filter((each) => each !== undefined);
  if (norms.length === 0) return undefined;
  return norms.every((each) => each !== null) ? Math.hypot(...norms) : null;
}

interface Props extends ViewProps {
  cell: MapCell;
  step: number | undefined;
  revision: number;
}

export function HeadHistory(props: Props): JSX.Element {
  const { report, overview, select, cell, step, revision } = props;
  const answer = usePicture('history', { site: cell.site, head: cell.head, revision });
  const isOfCell = answer.request?.site === cell.site && answer.request.head === cell.head;
  const points = answer.picture ?? [];
  const kept = keptHeadAt(overview.calls, cell, step);
  const site = report.calls[cell.site];
  const opens = (picture: HeadPictureKind) => (): void => {
    if (!kept) return;
    const head = { call: kept.call.call, ...kept.head };
    select({ view: 'heatmap', picture, call: kept.call, head, cell, region: undefined });
  };
  const title = kept ? `Of step ${kept.call.step}` : '';
  return (
    <section class="head-history" aria-label="The picked head" aria-busy={!isOfCell}>
      <h2>{nameHead(report, cell)}</h2>
      <div class="buttons">
        {kept ? (
          <>
            <Button title={title} onClick={opens('gradients')}>
              Heatmap
            </Button>
            <Button title={title} onClick={opens('matrix')}>
              Attention matrix
            </Button>
          </>
        ) : (
          <span class="remark">No tensors of this head were kept.</span>
        )}
        {site.file && <LineLink place={site} />}
      </div>
      <Failure {...answer} />
      <div class={isOfCell ? 'charts' : 'charts stale'}>
        {CHARTS.map(({ title, isLinear, valueOf }) => {
          const values = new Map<number, number | null>();
          for (const point of points) {
            const value = valueOf(point);
            if (value !== undefined) values.set(point.step, value);
          }
          return (
            values.size > 0 && (
              <Chart
                key={title}
                {...{ title, values, isLinear }}
                steps={[points[0].step, points[points.length - 1].step]}
                current={[...values.keys()].findLast((each) => each <= (step ?? Infinity))}
                kept={[]}
                isClickable={() => true}
                onStep={(chosen) => {
                  select({ step: chosen });
                }}
              />
            )
          );
        })}
      </div>
    </section>
  );
}
