import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { KeptCall, Overview } from '../extension/protocol/heatmap';
import type { LayoutView } from '../extension/protocol/layouts';
import type { Evidence, Finding } from '../extension/protocol/report';
import type { GpuChoices, TileFocus } from '../extension/protocol/tiles';
import { HeadView } from './head-view';
import { History } from './history/history';
import { RunCharts } from './history/run-charts';
import { listen } from './host';
import { LayoutViews } from './layout-views';
import type { Region } from './matrix/viewport';
import { OwnKernels } from './shared-memory/own-kernels';
import { Workgroups } from './shared-memory/workgroups';
import { Tabs } from './tabs';
import { stateFor, type TileState } from './tiles/state';
import { TILE_TABS, type TileView, TileViews } from './tiles/tile-views';
import { Coverage, Verdict } from './verdict/verdict';

type Tab = 'heatmap' | LayoutView | TileView | 'kernels';

const TABS: { value: Tab; text: string }[] = [
  { value: 'heatmap', text: 'Heatmap' },
  { value: 'strides', text: 'Strides' },
  { value: 'nested', text: 'Nested offsets' },
  { value: 'backends', text: 'Backends' },
  ...TILE_TABS,
  { value: 'kernels', text: 'Triton kernels' },
];

function hasTab({ layouts, tilings, ownKernels }: Overview, tab: Tab): boolean {
  if (tab === 'tiling' || tab === 'memory') return tilings.length > 0;
  if (tab === 'kernels') return ownKernels.length > 0;
  return tab === 'heatmap' || layouts.some(({ views }) => views.includes(tab));
}

function tabFor({ tiles, layout }: Partial<Evidence>): Tab {
  if (tiles) return 'subject' in tiles ? 'memory' : 'kernels';
  return layout?.view ?? 'heatmap';
}

function firstCall({ calls, focus }: Overview): KeptCall | undefined {
  return (
    calls.find(({ call }) => call === focus) ??
    calls.find(({ state }) => state === 'wrong') ??
    calls.find(({ hasBackward }) => hasBackward) ??
    calls.at(0)
  );
}

interface Props {
  diagnosis: Diagnosis;
  gpus: GpuChoices;
  /** In place of the first finding. */
  opening?: TileFocus | undefined;
}

/** A running watch moves these on, between diagnoses. */
function useHistory({
  report,
  overview,
}: Diagnosis): Pick<Overview, 'history'> & { steps: number } {
  const [latest, setLatest] = useState({ history: overview.history, steps: report.coverage.steps });
  useEffect(
    () =>
      listen((message) => {
        if (message.type === 'history') setLatest(message);
      }),
    [],
  );
  return latest;
}

export function App({ diagnosis, gpus, opening }: Props): JSX.Element {
  const { overview } = diagnosis;
  const { history, steps } = useHistory(diagnosis);
  const report = { ...diagnosis.report, coverage: { ...diagnosis.report.coverage, steps } };
  const { calls, layouts, tilings, ownKernels } = overview;
  const first = report.findings.at(0);
  const start: Partial<Evidence> = opening ? { tiles: opening } : (first?.evidence ?? {});
  const tilesFor = (focus: TileFocus | undefined): TileState | undefined => {
    const { subject: at = 0, direction } = focus && 'subject' in focus ? focus : {};
    const subject = tilings.at(at);
    const isPredicted = report.findings.every(
      ({ evidence, predicted }) => !focus || evidence.tiles !== focus || predicted,
    );
    const gpu =
      (isPredicted ? overview.gpu : undefined) ?? subject?.gpu ?? (focus ? undefined : gpus.local);
    return subject && stateFor(subject, gpu, direction);
  };
  const kernelFor = (focus?: TileFocus): number =>
    focus && 'ownKernel' in focus ? focus.ownKernel : 0;
  const [call, setCall] = useState(firstCall(overview));
  const [finding, setFinding] = useState(first);
  const [layout, setLayout] = useState(first?.evidence.layout?.id);
  const [tiles, setTiles] = useState(tilesFor(start.tiles));
  const [kernel, setKernel] = useState(kernelFor(start.tiles));
  const [region, setRegion] = useState<Region>();
  const [tab, setTab] = useState(tabFor(start));
  const tabs = TABS.filter(({ value }) => hasTab(overview, value));
  const showCall = (id: number | undefined): void => {
    setCall(calls.find((kept) => kept.call === id) ?? call);
  };
  const show = (shown: Finding): void => {
    const { evidence } = shown;
    setFinding(shown);
    setTab(tabFor(evidence));
    setLayout(evidence.layout?.id);
    setRegion(undefined);
    showCall(evidence.call);
    // The cards can fill the panel, and the view has its height only once it is drawn.
    requestAnimationFrame(() => document.querySelector('.tabs')?.scrollIntoView());
    if (!evidence.tiles) return;
    setTiles(tilesFor(evidence.tiles));
    setKernel(kernelFor(evidence.tiles));
  };
  const open = (opened: Region): void => {
    setRegion(opened);
    showCall(opened.call);
    setTab('heatmap');
  };
  const site =
    call?.site ?? report.calls.find(({ module }) => module === first?.evidence.module)?.site ?? 0;
  const points = history.at(site) ?? [];
  const chart = points.length > 0 && (
    <History
      points={points}
      kept={calls.filter((kept) => kept.site === site)}
      current={call}
      onCall={setCall}
    />
  );
  // In a watch the run's course is the news, and one call's picture comes second.
  const isChartFirst = report.coverage.watched ?? false;
  return (
    <>
      <Verdict report={report} onShow={show} />
      {tabs.length > 1 && <Tabs value={tab} tabs={tabs} onChange={setTab} />}
      {tab === 'heatmap' && (
        <>
          {isChartFirst && (
            <RunCharts {...{ report, history, calls, call, site }} onCall={setCall} />
          )}
          {call && <HeadView {...{ report, calls, call, region }} onCall={setCall} />}
          {!call && report.calls.length > 0 && (
            <p class="remark">There is no heatmap, because no finished call was kept.</p>
          )}
          {!isChartFirst && chart}
        </>
      )}
      {(tab === 'strides' || tab === 'nested' || tab === 'backends') && (
        <LayoutViews
          {...{ report, overview, finding }}
          view={tab}
          id={layout ?? layouts.find((each) => each.call === call?.call)?.id}
          onLayout={setLayout}
        />
      )}
      {(tab === 'tiling' || tab === 'memory') && tiles && (
        <TileViews
          {...{ view: tab, state: tiles, gpus, subjects: tilings }}
          kept={calls.find((kept) => kept.call === tiles.subject.kept)}
          onChange={setTiles}
          onOpen={open}
        />
      )}
      {tab === 'memory' && <Workgroups />}
      {tab === 'kernels' && (
        <OwnKernels kernels={ownKernels} at={kernel} onKernel={setKernel} custom={gpus.custom} />
      )}
      {report.calls.length + tilings.length > 0 && <Coverage report={report} />}
    </>
  );
}
