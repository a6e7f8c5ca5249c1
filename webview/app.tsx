/** A result: its verdict, its buttons, and a tab for each view that applies. */
import type { JSX } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Finding } from '../extension/protocol/report';
import type { Content } from '../extension/protocol/webview-messages';
import { Buttons } from './buttons';
import { useMessages } from './hooks';
import { send } from './host';
import { forgetKept } from './kept';
import { SWEEP_VIEWS } from './kernel-tests/views';
import { openingOf, selectionFor } from './selection';
import { Tabs } from './tabs';
import { Coverage, Verdict } from './verdict/verdict';
import type { Selection } from './view';
import { VIEWS } from './views';

export function App(props: Content & { type: 'diagnosis' }): JSX.Element {
  const { diagnosis, gpus, opening = {} } = props;
  const [status, setStatus] = useState(props.status);
  // A running watch updates these between diagnoses.
  const [{ history, steps, counts }, setProgress] = useState({
    counts: diagnosis.report.calls.map(({ count }) => count),
    history: diagnosis.overview.history,
    steps: diagnosis.report.coverage.steps,
  });
  useMessages((message) => {
    if (message.type === 'history') setProgress(message);
    if (message.type === 'status') setStatus(message.status);
  });
  const calls = useMemo(
    () =>
      diagnosis.report.calls.map((site, at) => ({ ...site, count: counts.at(at) ?? site.count })),
    [diagnosis, counts],
  );
  const report = { ...diagnosis.report, calls, coverage: { ...diagnosis.report.coverage, steps } };
  const overview = { ...diagnosis.overview, history };
  const all = overview.sweep ? SWEEP_VIEWS : VIEWS;
  const [selection, setSelection] = useState(() => selectionFor(opening, diagnosis, gpus, all));
  // Each time that a finding is shown, its views start afresh.
  const [showings, setShowings] = useState(0);
  const first = useRef(selection);
  useEffect(() => {
    if (selection !== first.current) send({ type: 'looking', at: openingOf(selection, report) });
  }, [selection]);
  const select = (change: Partial<Selection>): void => {
    setSelection((current) => ({ ...current, ...change }));
  };
  const show = (finding: Finding): void => {
    forgetKept();
    setShowings(showings + 1);
    select(selectionFor({ finding: report.findings.indexOf(finding) }, diagnosis, gpus, all));
    // The cards can fill the panel, and the view has its height only once it is drawn.
    requestAnimationFrame(() => document.querySelector('.tabs')?.scrollIntoView());
  };
  const views = all.filter(({ isAvailable }) => isAvailable(overview, report));
  const { Component } = views.find(({ id }) => id === selection.view) ?? views[0];
  return (
    <>
      <div role="status" class="notice">
        {status.notice && <p class="card warning">{status.notice}</p>}
      </div>
      <Verdict
        report={report}
        status={status}
        hasMap={Boolean(overview.maps?.some(({ length }) => length > 1))}
        onShow={show}
      />
      <Buttons buttons={status.buttons.filter(({ finding }) => finding === undefined)} />
      <Tabs
        value={selection.view}
        tabs={views.map(({ id, title }) => ({ value: id, text: title }))}
        onChange={(view) => {
          select({ view });
        }}
      >
        <Component
          key={showings}
          report={report}
          overview={overview}
          gpus={gpus}
          selection={selection}
          select={select}
        />
      </Tabs>
      {(report.calls.length + overview.tilings.length > 0 ||
        (report.coverage.experiments ?? report.kernel)) && <Coverage report={report} />}
    </>
  );
}
