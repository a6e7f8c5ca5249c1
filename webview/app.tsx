import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { KeptCall, Overview } from '../extension/protocol/heatmap';
import type { LayoutView } from '../extension/protocol/layouts';
import type { Finding } from '../extension/protocol/report';
import { HeadView } from './head-view';
import { History } from './history/history';
import { LayoutViews } from './layout-views';
import { Tabs } from './tabs';
import { Coverage, Verdict } from './verdict/verdict';

type Tab = 'heatmap' | LayoutView;

const TABS: { value: Tab; text: string }[] = [
  { value: 'heatmap', text: 'Heatmap' },
  { value: 'strides', text: 'Strides' },
  { value: 'nested', text: 'Nested offsets' },
  { value: 'backends', text: 'Backends' },
];

function firstCall({ calls, focus }: Overview): KeptCall | undefined {
  return (
    calls.find(({ call }) => call === focus) ??
    calls.find(({ state }) => state === 'wrong') ??
    calls.find(({ hasBackward }) => hasBackward) ??
    calls.at(0)
  );
}

export function App({ report, overview }: Diagnosis): JSX.Element {
  const { calls, history, layouts } = overview;
  const first = report.findings.at(0);
  const [call, setCall] = useState(firstCall(overview));
  const [finding, setFinding] = useState(first);
  const [layout, setLayout] = useState(first?.evidence.layout?.id);
  const tabs = TABS.filter(
    ({ value }) =>
      value === 'heatmap' || layouts.some(({ views }) => views.some((view) => view === value)),
  );
  const [tab, setTab] = useState<Tab>(first?.evidence.layout?.view ?? 'heatmap');
  const show = (shown: Finding): void => {
    const { layout: focus, call: id } = shown.evidence;
    setFinding(shown);
    setTab(focus?.view ?? 'heatmap');
    setLayout(focus?.id);
    setCall(calls.find((kept) => kept.call === id) ?? call);
  };
  const site =
    call?.site ?? report.calls.find(({ module }) => module === first?.evidence.module)?.site ?? 0;
  const points = history.at(site) ?? [];
  return (
    <>
      <Verdict report={report} onShow={show} />
      {tabs.length > 1 && <Tabs value={tab} tabs={tabs} onChange={setTab} />}
      {tab === 'heatmap' ? (
        <>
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
        </>
      ) : (
        <LayoutViews
          {...{ report, overview, finding }}
          view={tab}
          id={layout ?? layouts.find((each) => each.call === call?.call)?.id}
          onLayout={setLayout}
        />
      )}
      {report.calls.length > 0 && <Coverage report={report} />}
    </>
  );
}
