/** When a trial counts as a success. test/cli/try-fix.test.ts runs a real one. */
import { expect, test } from 'vitest';
import { uncheckedReport } from '../../extension/common/problems';
import { trialRequest } from '../../extension/fixes/trial/copy';
import { fixAfter, judgeTrial } from '../../extension/fixes/trial/judge';
import type { ExperimentCoverage, Finding, Report } from '../../extension/protocol/report';
import { formatTrial } from '../../extension/text/trial';

const file = '/project/train.py';
/** The edit moves the call from line 2 to line 3. */
const COPY = { title: 'Mend it', file, original: 'a\nf(x)\nb\n', edited: 'c\na\nf(y)\nb\n' };
const CRASH = { code: 'script-failed', message: 'It raised.', nextStep: '' } as const;

function findingAt(line: number, code: Finding['code'] = 'wrong-gradient'): Finding {
  const figures = [{ label: 'error', value: line, basis: 'measured' as const }];
  const proof = { change: 'a replay', measure: 'error', before: '1', after: '0' };
  return {
    ...{ code, file, line, severity: 'warning', title: code, message: '', related: [], docs: '' },
    evidence: { step: 4, module: 'Net', figures, ...(code === 'leak' && { property: 'future' }) },
    fix: { summary: '', verified: true, proof },
  };
}

function runOf(line: number, findings: Finding[], future: Partial<ExperimentCoverage> = {}) {
  const largestError = findings.length > 0 ? 0.5 : 0.001;
  const report: Report = { ...uncheckedReport(CRASH), problem: undefined, findings };
  report.calls = [{ site: 0, file, line, module: 'Net', name: 'attend', count: 6 }];
  Object.assign(report.coverage, {
    steps: 6,
    sites: [{ site: 0, compared: 'gradients', largestError }],
    experiments: [{ model: 'Net', property: 'future', outcome: 'held', change: 0, ...future }],
  });
  return { report, loaded: [{ file, sha256: 'a' }], copiesLoaded: [file] };
}
type Run = ReturnType<typeof runOf>;

function tried(code: Finding['code'], spoil: (second: Run) => unknown = () => undefined) {
  const finding = findingAt(2, code);
  const second = runOf(3, []);
  spoil(second);
  const first = runOf(2, [finding, findingAt(3, 'axis-order')], { outcome: 'failed', change: 0.3 });
  second.report.findings.push(findingAt(4, 'axis-order'));
  const trial = judgeTrial(finding, COPY, first, second);
  return { trial, fix: fixAfter(finding, trial), text: formatTrial(finding, trial) };
}

test.each([
  ['wrong-gradient', '50%', '0.1%'],
  ['leak', '30%', '0'],
] as const)('%s passes with its figure, beside a finding that has moved', (code, before, after) => {
  const { trial, fix, text } = tried(code);
  expect(trial).toMatchObject({ outcome: 'passed', newFindings: [] });
  expect(fix).toMatchObject({ verified: true, proof: { before, after } });
  expect(text).toContain('-f(x)\n+f(y)\n');
  expect(text).toMatch(new RegExp(`^Before: ${code}.* ${before}\nAfter:  gone.* ${after}$`, 'm'));
});

test.each([3, 1])('the finding again, at line %i, takes back what a replay verified', (line) => {
  const { trial, fix } = tried('wrong-gradient', ({ report }) =>
    report.findings.push(findingAt(line)),
  );
  expect(trial).toMatchObject({ outcome: 'failed', remaining: { line }, newFindings: [] });
  expect([fix.verified, fix.proof]).toEqual([false, undefined]);
});

test('a new finding is no success', () => {
  const { trial, fix, text } = tried('leak', ({ report }) =>
    report.findings.push(findingAt(3, 'masked-row')),
  );
  expect([trial.outcome, fix.verified]).toEqual(['new-findings', false]);
  expect(text).toContain('New:    warning at train.py:3: masked-row');
});

const experimentOf = ({ report }: Run) => report.coverage.experiments![0];

// prettier-ignore
test.each<[string, Finding['code'], (second: Run) => unknown]>([
  ['never loaded the edited copy', 'leak', (run) => (run.copiesLoaded = [])],
  ['has changed since the check', 'leak', (run) => (run.loaded[0].sha256 = 'b')],
  ['could not be checked: It raised', 'leak', ({ report }) => (report.problem = CRASH)],
  ['ended after 4 steps', 'leak', ({ report }) => (report.coverage.steps = 4)],
  ['not made again, as no time', 'leak', (run) => Object.assign(experimentOf(run), { outcome: 'untested', reason: 'no time' })],
  ['still fails', 'leak', (run) => (experimentOf(run).outcome = 'failed')],
  ['was not seen again', 'wrong-gradient', ({ report }) => (report.calls[0].module = 'Other')],
  ['could not be compared again', 'wrong-gradient', ({ report }) => (report.coverage.sites[0].compared = 'output')],
])('it proves nothing: %s', (reason, code, spoil) => {
  const { trial, fix } = tried(code, spoil);
  expect(trial).toMatchObject({ outcome: 'unproven', reason: expect.stringContaining(reason) });
  expect(fix.proof?.change).toBe('a replay');
});

test('the trial of a watch is a check that goes past the fault', () => {
  const watch = { target: { command: ['run'] }, cwd: '/', watch: true, destination: { store: '' } };
  expect(trialRequest(watch, findingAt(2), COPY, '/trials')).toMatchObject({
    watch: false,
    compile: 'keep',
    steps: 54,
    destination: { store: '/trials' },
  });
});
