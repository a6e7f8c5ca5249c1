import type { JSX } from 'preact';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { History } from '../history/history';
import { RunCharts } from '../history/run-charts';
import type { View, ViewProps } from '../view';
import { HeadView } from './head-view';

export const heatmapTab: View = {
  id: 'heatmap',
  title: 'Heatmap',
  isAvailable: () => true,
  Component: HeatmapTab,
};

function HeatmapTab({ report, overview, selection, select }: ViewProps): JSX.Element {
  const { calls, history } = overview;
  const { call, finding, region } = selection;
  const site = call?.site ?? selection.site;
  const points = history.at(site) ?? [];
  const onCall = (chosen: KeptCall): void => {
    select({ call: chosen });
  };
  // In a watch, the chart over steps matters more than one call, so it comes first.
  const isChartFirst = report.coverage.watched ?? false;
  return (
    <>
      {isChartFirst && (
        <RunCharts
          report={report}
          history={history}
          calls={calls}
          call={call}
          site={site}
          onCall={onCall}
        />
      )}
      {call && (
        <HeadView
          key={finding && report.findings.indexOf(finding)}
          report={report}
          finding={finding}
          calls={calls}
          call={call}
          region={region}
          onCall={onCall}
        />
      )}
      {!call && report.calls.length > 0 && (
        <p class="remark">There is no heatmap, because no finished call was kept here.</p>
      )}
      {!isChartFirst && points.length > 0 && (
        <History
          points={points}
          onCall={onCall}
          kept={calls.filter((kept) => kept.site === site)}
          current={call}
        />
      )}
    </>
  );
}
