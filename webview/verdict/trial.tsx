import type { JSX } from 'preact';
import type { Finding } from '../../extension/protocol/report';
import type { Trial } from '../../extension/protocol/trial';
import { beforeAndAfter, describeTrial } from '../../extension/text/trial';
import './trial.css';

const MARKS: Partial<Record<string, string>> = { '+': 'added', '-': 'removed', '@': 'quiet' };
/** These name the file. */
const HEADER_LINES = 2;

/** What happened when the script was run with a finding's edit. */
export function TrialSummary({ finding, trial }: { finding: Finding; trial: Trial }): JSX.Element {
  const { edit, outcome } = trial;
  const lines = edit?.diff.trimEnd().split('\n').slice(HEADER_LINES) ?? [];
  return (
    <div class={`trial ${outcome}`}>
      <strong>{describeTrial(trial)}</strong>
      {beforeAndAfter(finding, trial).map(([label, text]) => (
        <p>
          <span class="label">{label}</span> {text}
        </p>
      ))}
      {edit && (
        <>
          <p>
            <span class="label">Edit</span> {edit.title}, in {edit.file.split(/[\\/]/).at(-1)}
          </p>
          <div class="diff">
            {lines.map((line) => (
              <div class={MARKS[line[0]]}>{line}</div>
            ))}
          </div>
        </>
      )}
    </div>
  );
}
