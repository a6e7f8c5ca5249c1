import type { JSX } from 'preact';
import { counted } from '../../extension/model/format';
import type { Finding, Report, SetAside } from '../../extension/protocol/report';
import type { PageButton } from '../../extension/protocol/webview-messages';
import { describeExperiments, describeLayer } from '../../extension/text/experiments';
import { describeSweep } from '../../extension/text/kernel-tests';
import { describeSetAside, isWhollyProtected } from '../../extension/text/set-aside';
import {
  describeClean,
  describeEngine,
  describeLength,
  describeProof,
  describeReplay,
  describeWhere,
  figureValue,
  isWhollyClean,
} from '../../extension/text/summary';
import { Buttons } from '../buttons';
import { KernelCard } from '../kernel-tests/kernel-card';
import { DocsLink, LineLink } from '../links';
import '../toolkit';
import { Lists } from './lists';
import { TrialSummary } from './trial';

interface Props {
  report: Report;
  buttons: PageButton[];
  onShow: (finding: Finding) => void;
}

export function Verdict({ report, buttons, onShow }: Props): JSX.Element {
  const { findings, problem, verdict } = report;
  return (
    <section aria-label="Verdict">
      {findings.map((finding, at) => (
        <FindingCard
          finding={finding}
          buttons={buttons.filter((button) => button.finding === at)}
          onShow={findings.length > 1 ? onShow : undefined}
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
            {problem.message} {problem.nextStep}
          </p>
        </div>
      )}
      <ModelCard report={report} />
      {report.kernel && <KernelCard kernel={report.kernel} isOpen={verdict === 'clean'} />}
      {report.setAside && <SetAsideCard setAside={report.setAside} />}
    </section>
  );
}

/** Open where no finding needs the room. */
function ModelCard({ report: { coverage, verdict } }: { report: Report }): JSX.Element | null {
  const layers = (coverage.layers ?? []).map(describeLayer);
  const parts = [{ heading: 'Attention layers', lines: layers }, ...describeExperiments(coverage)];
  if (parts.every(({ lines }) => lines.length === 0)) return null;
  return (
    <details class="card note" open={verdict === 'clean' && !coverage.watched}>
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

interface CardProps {
  finding: Finding;
  buttons?: PageButton[];
  onShow?: Props['onShow'];
}

function FindingCard({ finding, buttons = [], onShow }: CardProps): JSX.Element {
  const { code, severity, file, message, evidence, related, fix } = finding;
  return (
    <div class={`card ${severity}`}>
      <header>
        <h1>
          {code}
          {finding.predicted && ' (predicted)'}
        </h1>
        {file && <LineLink place={finding} />}
        {onShow &&
          (evidence.reach ?? evidence.layout ?? evidence.tiles ?? evidence.call) !== undefined && (
            <vscode-link
              href="#"
              onClick={() => {
                onShow(finding);
              }}
            >
              Show it
            </vscode-link>
          )}
        <DocsLink code={code} />
      </header>
      <p>{message}</p>
      {related.map((place) => (
        <p class="quiet">
          <LineLink place={place} /> {place.message}
        </p>
      ))}
      <p>
        <strong>Fix:</strong> {fix.summary}
      </p>
      {fix.proof && fix.trial?.outcome !== 'passed' && (
        <p class="proof">
          <strong>Verified.</strong> {describeProof(fix.proof)}
        </p>
      )}
      {fix.trial && <TrialSummary finding={finding} trial={fix.trial} />}
      <Buttons buttons={buttons} />
      {evidence.figures.length === 0 ? (
        !evidence.smallest && <p class="quiet">At {describeWhere(evidence)}.</p>
      ) : (
        <details>
          <summary>
            {evidence.smallest
              ? 'Evidence: that input as Python, and its errors'
              : `Evidence: ${finding.predicted ? 'predicted for' : 'first seen at'} ${describeWhere(evidence)}`}
          </summary>
          {evidence.smallest && <code class="with-lines">{evidence.smallest.code}</code>}
          <table>
            {evidence.figures.map((figure) => (
              <tr>
                <td class="number">{figureValue(figure)}</td>
                <td>{figure.label}</td>
                <td class="quiet">{figure.basis}</td>
              </tr>
            ))}
          </table>
        </details>
      )}
    </div>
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
