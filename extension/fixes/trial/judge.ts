/** Compares a trial with the run that it repeats. */
import type { Diagnosis } from '../../protocol/engine-messages';
import type { Finding } from '../../protocol/report';
import type { Trial, TrialFinding } from '../../protocol/trial';
import { figureValue } from '../../text/summary';
import { type Copy, diffOf, samePlaceIn } from './copy';
import { measuredAgain } from './measured-again';

type Run = Pick<Diagnosis, 'report' | 'loaded' | 'copiesLoaded'>;

export function notTried(reason: string): Trial {
  return { outcome: 'unproven', reason, newFindings: [], capture: null };
}

/** `finding` is one of `first`'s. */
export function judgeTrial(finding: Finding, copy: Copy, first: Run, second: Run): Trial {
  const [before, after] = [first.report, second.report];
  const edit = { title: copy.title, file: copy.file, diff: diffOf(copy) };
  const known = { edit, capture: after.capture };
  const mismatch = whyNotComparable(copy, first, second);
  if (mismatch) return { ...notTried(mismatch), ...known };

  const isSamePlace = samePlaceIn(copy);
  const isSame = (old: Finding, now: Finding): boolean =>
    old.code === now.code && isSamePlace(old, now);
  const unknown = after.findings.filter((now) => !before.findings.some((old) => isSame(old, now)));
  // With one cause removed, the same fault may be blamed on another line.
  const remaining =
    after.findings.find((now) => isSame(finding, now)) ??
    unknown.find(
      ({ code, evidence }) => code === finding.code && evidence.module === finding.evidence.module,
    );
  const added = unknown.filter((each) => each !== remaining);
  const measured = measuredAgain(finding, { before, after, isSamePlace });
  const figure = measured.figure ?? (remaining && sharedFigure(finding, remaining));
  const seen = { ...known, figure, newFindings: added.map(brief) };
  if (remaining) return { outcome: 'failed', ...seen, remaining: brief(remaining) };
  if (added.some(({ severity }) => severity !== 'note'))
    return { outcome: 'new-findings', ...seen };
  const reason = problemIn(second) ?? measured.gap;
  return reason ? { outcome: 'unproven', reason, ...seen } : { outcome: 'passed', ...seen };
}

/** The finding's fix as the trial leaves it. A run of the script outweighs a replay of one call. */
export function fixAfter({ fix, code }: Finding, trial: Trial): Finding['fix'] {
  if (trial.outcome === 'unproven') return { ...fix, trial };
  if (trial.outcome !== 'passed') return { ...fix, verified: false, proof: undefined, trial };
  const { label, before, after } = trial.figure ?? {
    label: code,
    before: 'found',
    after: 'not found',
  };
  const proof = { change: 'the script run again on an edited copy', measure: label, before, after };
  return { ...fix, verified: true, proof, trial };
}

function whyNotComparable({ file }: Copy, first: Run, second: Run): string | undefined {
  if (!second.copiesLoaded?.includes(file))
    return problemIn(second) ?? `the run never loaded the edited copy of ${file}`;
  const digests = new Map(first.loaded?.map((each) => [each.file, each.sha256]));
  const changed = second.loaded?.find(
    (each) => (digests.get(each.file) ?? each.sha256) !== each.sha256,
  );
  return changed && `${changed.file} has changed since the check`;
}

function problemIn({ report: { problem } }: Run): string | undefined {
  return problem && `the run could not be checked: ${problem.message.replace(/\.$/, '')}`;
}

function sharedFigure(old: Finding, now: Finding): Trial['figure'] {
  const before = old.evidence.figures.at(0);
  const after = now.evidence.figures.find(({ label }) => label === before?.label);
  return (
    before &&
    after && { label: before.label, before: figureValue(before), after: figureValue(after) }
  );
}

function brief({ code, severity, title, file, line }: Finding): TrialFinding {
  return { code, severity, title, file, line };
}
