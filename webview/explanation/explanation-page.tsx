/** The errors of a log, each with its causes and the views that its numbers fill. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { shortPlace } from '../../extension/model/format';
import type { ErrorFinding, LoggedError } from '../../extension/protocol/explanation';
import type { Place } from '../../extension/protocol/report';
import type { Content } from '../../extension/protocol/webview-messages';
import { describeOrigin, findingsOf } from '../../extension/text/explanation';
import { Button, Dropdown, indexOptions } from '../controls';
import { send } from '../host';
import { DocsLink, LineLink } from '../links';
import { ErrorViews } from './error-views';
import './explanation.css';

type Props = Extract<Content, { type: 'explanation' }>;

export function ExplanationPage({ explanation, files, gpus }: Props): JSX.Element {
  const { report, views } = explanation;
  const { errors, notes, problem } = report;
  const [at, setAt] = useState(0);
  if (problem)
    return (
      <div class="card warning">
        <h1>Could not explain</h1>
        <p>{problem.message}</p>
        <p>{problem.nextStep}</p>
      </div>
    );
  const findings = findingsOf(report, at);
  return (
    <>
      {errors.length > 1 && (
        <Dropdown
          label="Error"
          value={at}
          options={indexOptions(
            errors,
            ({ logLine }, index) =>
              `${index + 1} of ${errors.length}, line ${logLine}: ${findingsOf(report, index)[0].title}`,
          )}
          onChange={setAt}
        />
      )}
      <Quote error={errors[at]} finding={findings[0]} files={new Map(files)} />
      {errors[at].doubt && <Checks error={errors[at]} at={at} />}
      <section aria-label="Causes">
        {findings.map((finding) => (
          <CauseCard finding={finding} />
        ))}
      </section>
      {!errors[at].doubt && <Checks error={errors[at]} at={at} />}
      {views[at].length > 0 && <ErrorViews key={at} views={views[at]} gpus={gpus} />}
      {notes.map((note) => (
        <p class="remark logged">{note}</p>
      ))}
    </>
  );
}

interface QuoteProps {
  error: LoggedError;
  finding: ErrorFinding;
  files: Map<string, string>;
}

function Quote({ error, finding, files }: QuoteProps): JSX.Element {
  const link = (place: Place): JSX.Element => {
    const file = files.get(place.file);
    if (file) return <LineLink place={{ file, line: place.line }} />;
    return <span title={`${place.file} was not found here`}>{shortPlace(place)}</span>;
  };
  return (
    <section class="logged" aria-label="The error">
      <p>
        <samp>{error.text}</samp>
      </p>
      <p class="quiet">
        {describeOrigin(error)}
        {finding.file && <>, from {link(finding)}</>}.
      </p>
      {finding.related.map((place) => (
        <p class="quiet">
          {link(place)} {place.message}
        </p>
      ))}
    </section>
  );
}

function CauseCard({ finding }: { finding: ErrorFinding }): JSX.Element {
  const { code, certain, severity, title, message, fix } = finding;
  return (
    <div class={`card ${certain ? severity : 'note'}`}>
      <header>
        <h1>
          {!certain && 'Possibly '}
          {code}: {title}
        </h1>
        <DocsLink code={code} />
      </header>
      <p>{message}</p>
      <p>
        <strong>Fix:</strong> {fix.summary}
      </p>
    </div>
  );
}

function Checks({ error, at }: { error: LoggedError; at: number }): JSX.Element | null {
  const { doubt, check } = error;
  const start = (mode: string) => (): void => {
    send({ type: 'action', name: `${mode} ${at}` });
  };
  if (!doubt && !check) return null;
  return (
    <section class="deciding" aria-label="Next step">
      <p>
        {doubt} {check}
      </p>
      <div class="toolbar">
        <Button title="Run the script for a few steps, and diagnose it" onClick={start('check')}>
          Check the script
        </Button>
        {doubt && (
          <Button title="Run the script until it fails" onClick={start('watch')}>
            Watch until it fails
          </Button>
        )}
      </div>
    </section>
  );
}
