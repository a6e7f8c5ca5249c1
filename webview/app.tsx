import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { KeptCall } from '../extension/protocol/heatmap';
import { HeadView } from './head-view';
import { History } from './history/history';
import { Coverage, Verdict } from './verdict/verdict';

export function App({ report, overview }: Diagnosis): JSX.Element {
  const { calls, focus, history } = overview;
  const initial =
    calls.find(({ call }) => call === focus) ??
    calls.find(({ state }) => state === 'wrong') ??
    calls.find(({ hasBackward }) => hasBackward) ??
    calls.at(0);
  const [call, setCall] = useState<KeptCall | undefined>(initial);
  const site =
    call?.site ??
    report.calls.find(({ module }) => module === report.findings.at(0)?.evidence.module)?.site ??
    0;
  const points = history.at(site) ?? [];
  return (
    <>
      <Verdict report={report} />
      {call && <HeadView report={report} calls={calls} call={call} onCall={setCall} />}
      {!call && report.calls.length > 0 && (
        <p class="remark">There is no heatmap, because no finished call was kept.</p>
      )}
      {points.length > 0 && (
        <History
          points={points}
          kept={calls.filter((kept) => kept.site === site)}
          current={call}
          onCall={setCall}
        />
      )}
      {report.calls.length > 0 && <Coverage report={report} />}
    </>
  );
}
