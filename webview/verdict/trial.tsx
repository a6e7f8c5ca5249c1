import type { JSX } from 'preact';
import type { Finding } from '../../extension/protocol/report';
import type { Trial } from '../../extension/protocol/trial';
import { beforeAndAfter, describeTrial } from '../../extension/text/trial';
import { Prose } from '../prose';
import { Diff } from './diff';

/** What happened when the script was run with a finding's edit. */
export function TrialSummary({ finding, trial }: { finding: Finding; trial: Trial }): JSX.Element {
  const { edit, outcome } = trial;
  return (
    <div class={`trial ${outcome}`}>
      <strong>{describeTrial(trial)}</strong>
      {beforeAndAfter(finding, trial).map(([label, text]) => (
        <p>
          <span class="label">{label}</span> <Prose text={text} />
        </p>
      ))}
      {edit && (
        <>
          <p>
            <span class="label">Edit</span> {edit.title}, in {edit.file.split(/[\\/]/).at(-1)}
          </p>
          <Diff diff={edit.diff} />
        </>
      )}
    </div>
  );
}
