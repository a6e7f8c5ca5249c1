import type { JSX } from 'preact';
import { History } from '../history/history';
import { RunCharts } from '../history/run-charts';
import type { View, ViewProps } from '../view';
import { HeadView } from './head-view';

export const heatmapTab: View = {
  id: 'heatmap',
  title: 'Heatmap',
  isAvailable: () => true,
  shows: ({ call, reach, layout, tiles }) => call !== undefined && !(reach ?? layout ?? tiles),
  Component: HeatmapTab,
};

function HeatmapTab(props: ViewProps): JSX.Element {
  const { report, selection } = props;
  const { call } = selection;
  const site = call?.site ?? selection.site;
  // In a watch, the chart over steps matters more than one call, so it comes first.
  const isChartFirst = report.coverage.watched ?? false;
  return (
    <>
      {isChartFirst && <RunCharts {...props} site={site} />}
      {call && <HeadView {...props} call={call} />}
      {!call && props.overview.history.length > 0 && (
        <p class="remark">There is no heatmap, because no finished call was kept here.</p>
      )}
      {!isChartFirst && <History {...props} site={site} />}
    </>
  );
}
