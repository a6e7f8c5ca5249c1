/** A watch's charts, for any site. Until one is chosen, they follow the largest scores. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { KeptCall, StepPoint } from '../../extension/protocol/heatmap';
import type { Report } from '../../extension/protocol/report';
import { describeSite } from '../../extension/text/summary';
import { Dropdown } from '../controls';
import { History } from './history';

interface Props {
  report: Report;
  history: StepPoint[][];
  calls: KeptCall[];
  call: KeptCall | undefined;
  /** The site of the first finding. */
  site: number;
  onCall: (call: KeptCall) => void;
}

export function RunCharts({ report, history, calls, call, onCall, ...props }: Props): JSX.Element {
  const [chosen, setChosen] = useState<number>();
  const latest = (site: number): number =>
    history[site].findLast(({ largestScore }) => largestScore)?.largestScore ?? 0;
  const sites = report.calls.filter(({ site }) => history.at(site)?.length);
  const highest = sites.map(({ site }) => site).sort((a, b) => latest(b) - latest(a));
  const site = chosen ?? (report.findings.length > 0 ? props.site : highest.at(0)) ?? 0;
  if (!history.at(site)?.length) return <></>;
  return (
    <>
      {sites.length > 1 && (
        <div class="toolbar">
          <Dropdown
            label="By step at"
            value={site}
            options={sites.map((each) => ({
              value: each.site,
              text: `${describeSite(each)}${each.module ? `, line ${each.line}` : ''}`,
            }))}
            onChange={setChosen}
          />
        </div>
      )}
      <History
        points={history[site]}
        kept={calls.filter((kept) => kept.site === site)}
        current={call?.site === site ? call : undefined}
        showsLatest={report.coverage.stoppedAt === 'running'}
        onCall={onCall}
      />
    </>
  );
}
