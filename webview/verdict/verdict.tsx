import type { JSX } from 'preact';
import { counted } from '../../extension/model/format';
import type { Finding, Report, SetAside } from '../../extension/protocol/report';
import type { ResultStatus } from '../../extension/protocol/webview-messages';
import { describeExperiments, describeLayer } from '../../extension/text/experiments';
import { describeSweep } from '../../extension/text/kernel-tests';
import { describeSetAside, isWhollyProtected } from '../../extension/text/set-aside';
import {
  describeClean,
  describeEngine,
  describeLength,
  describeReplay,
  isWhollyClean,
} from '../../extension/text/summary';
import { KernelCard } from '../kernel-tests/kernel-card';
import { Prose } from '../prose';
import { FindingCard } from './finding-card';
import { Lists } from './lists';

interface Props {
  report: Report;
  status: ResultStatus;
  hasMap: boolean;
  onShow: (finding: Finding) => void;
}

export function Verdict({ report, status, hasMap, onShow }: Props): JSX.Element {
  const { findings, problem, verdict } = report;
  return (
    <section aria-label="Verdict">
      {findings.map((finding, at) => (
        <FindingCard
          finding={finding}
          diff={status.diffs?.[at]}
          buttons={status.buttons.filter((button) => button.finding === at)}
          onShow={onShow}
        />
      ))}
      {verdict === 'clean' && (
        <div class={`card ${isWhollyClean(report) ? 'clean' : 'warning'}`}>
          <h1>{describeClean(report)}</h1>
        </div>
      )}
      {problem && (
        <div class="card warning">
          <h1>{verdict === 'faulty' ? 'The check did not finish' : 'Could not check'}</h1>
          <p class="with-lines">
            <Prose text={`${problem.message} ${problem.nextStep}`} />
          </p>
        </div>
      )}
      <ModelCard
        report={report}
        isOpen={verdict === 'clean' && !report.coverage.watched && !hasMap}
      />
      {report.kernel && <KernelCard kernel={report.kernel} isOpen={verdict === 'clean'} />}
      {report.setAside && <SetAsideCard setAside={report.setAside} />}
    </section>
  );
}

function ModelCard({
  report: { coverage },
  isOpen,
}: {
  report: Report;
  isOpen: boolean;
}): JSX.Element | null {
  const layers = (coverage.layers ?? []).map(describeLayer);
  const parts = [{ heading: 'Attention layers', lines: layers }, ...describeExperiments(coverage)];
  if (parts.every(({ lines }) => lines.length === 0)) return null;
  return (
    <details class="card note" open={isOpen}>
      <summary>What each attention does{coverage.experiments && ', and what was tested'}</summary>
      <Lists parts={parts} />
    </details>
  );
}

/** Open where a failure may come from it. */
function SetAsideCard({ setAside }: { setAside: SetAside }): JSX.Element {
  const [heading, ...lines] = describeSetAside(setAside);
  return (
    <details class="card note" open={setAside.refused.length > 0 || !isWhollyProtected(setAside)}>
      <summary>{heading}</summary>
      {lines.map((line) => (
        <p>{line}</p>
      ))}
    </details>
  );
}

export function Coverage({ report }: { report: Report }): JSX.Element {
  const { coverage, engine, replayed, replayMs, kernel } = report;
  const watched = kernel
    ? describeSweep(kernel, coverage)
    : `Watched ${describeLength(coverage)} at ${counted(coverage.sites.length, 'call site')}.`;
  const skipped = [...new Set(coverage.sites.flatMap((site) => site.skipped))];
  return (
    <footer>
      <p>
        {replayed ? describeReplay(replayed, replayMs).join(' ') : watched} Replayed by{' '}
        {describeEngine(engine)}.
      </p>
      {skipped.length > 0 && <p>Not everything was compared: {skipped.join('; ')}.</p>}
      {coverage.notes.map((note) => (
        <p>{note}</p>
      ))}
    </footer>
  );
}
