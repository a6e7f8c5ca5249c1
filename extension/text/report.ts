/** Reports as plain text, for a terminal and the editor's output channel. */
import { counted, formatError } from '../model/format';
import type { DoctorReport } from '../protocol/engine-messages';
import type { BackendReport } from '../protocol/layouts';
import type { CallSite, Coverage, Finding, Report, SiteCoverage } from '../protocol/report';
import {
  describeForm,
  describeRelease,
  describeSelection,
  describeVerdict,
  unknownReasonsIn,
  violationsIn,
} from './backends';
import { describeExperiments, describeLayer } from './experiments';
import { describeMovement, describeStandout } from './heads';
import { describeKernel, describeSweep } from './kernel-tests';
import { describeSetAside } from './set-aside';
import { NO_BACKWARD } from './shares';
import {
  describeClean,
  describeEngine,
  describeFix,
  describeLength,
  describeProof,
  describeReplay,
  describeWhere,
  figureValue,
} from './summary';
import { formatPlace, listSites, paragraphs, placePrefix, plain } from './terminal';

/** `root` is the package's folder, which has the docs. */
export function formatReport(report: Report, root: string): string {
  const { findings, problem, verdict } = report;
  const blocks = findings.map((finding) => formatFinding(finding, root));
  if (verdict === 'clean') blocks.unshift([`${describeClean(report)}.`]);
  if (problem) {
    const heading = verdict === 'faulty' ? 'The check did not finish' : 'Could not check';
    const place = placePrefix({ file: problem.file ?? '', line: problem.line ?? 0 });
    blocks.push([`${heading}: ${place}${problem.message}`, `  ${problem.nextStep}`]);
  }
  const heads = describeMovement(report) ?? describeStandout(report);
  if (heads) blocks.push([heads]);
  if (report.setAside) {
    const [heading, ...lines] = describeSetAside(report.setAside);
    blocks.push([`${heading}.`, ...lines.map((line) => `  ${line}`)]);
  }
  if (report.kernel) {
    blocks.push(...describeKernel(report.kernel).map(formatList), [
      describeSweep(report.kernel, report.coverage),
      `Engine: ${describeEngine(report.engine)}`,
    ]);
  } else if (report.replayed) {
    const { replayed, replayMs, coverage, engine } = report;
    blocks.push([
      ...describeReplay(replayed, replayMs),
      ...coverage.notes,
      `Engine: ${describeEngine(engine)}`,
    ]);
  } else if (report.calls.length > 0 || report.coverage.experiments)
    blocks.push(...formatModels(report.coverage), formatCoverage(report));
  else blocks.push(report.coverage.notes);
  return paragraphs(blocks);
}

/** One line, for a finding in a run that goes on. */
export function formatAlert({ severity, title, ...place }: Finding): string {
  return plain(['attnscope', formatPlace(place), severity, title].filter(Boolean).join(': '));
}

export function formatDoctor({ checks }: DoctorReport): string {
  return plain(
    checks
      .map(
        ({ name, status, detail, nextStep }) =>
          `${status.padEnd(8)}${name.padEnd(8)}${detail}${nextStep ? `\n${' '.repeat(16)}${nextStep}` : ''}`,
      )
      .join('\n'),
  );
}

export function formatBackends({ calls }: BackendReport): string {
  const line = (name: string, forward: string, backward: string, status = ''): string =>
    `  ${name.padEnd(44)}${forward.padEnd(14)}${backward.padEnd(14)}${status}`.trimEnd();
  const blocks = calls.map(({ call, step, name, form, table, ...place }) => [
    `${formatPlace(place)}: ${name}, call ${call}, step ${step}`,
    `  ${describeForm(form)}`,
    '',
    line(`On ${table.device}, predicted`, 'forward', 'backward'),
    ...table.rows.flatMap((row) => [
      line(
        `${row.name} ${describeRelease(row)}`,
        describeVerdict(row.forward),
        describeVerdict(row.backward),
        describeSelection(row),
      ),
      ...violationsIn(row).map(
        ({ inBackward, rule, reason, change }) =>
          `      ${inBackward ? 'in backward, ' : ''}${reason}. ${change} [${rule}]`,
      ),
      ...unknownReasonsIn(row).map((why) => `      ${why}.`),
    ]),
  ]);
  const notes = [...new Set(calls.flatMap(({ table }) => table.notes))];
  return paragraphs([...blocks, notes]);
}

function formatFinding(finding: Finding, root: string): string[] {
  const { severity, code, message, evidence, related, fix } = finding;
  return [
    `${placePrefix(finding)}${severity} [${code}]`,
    `  ${message}`,
    ...related.map((place) => `  ${formatPlace(place)}: ${place.message}`),
    '',
    ...(evidence.smallest?.code
      .split('\n')
      .map((line) => `      ${line}`)
      .concat('') ?? [
      `  ${finding.predicted ? 'Predicted for' : 'First seen at'} ${describeWhere(evidence)}.`,
    ]),
    ...evidence.figures.map(
      (figure) => `  ${figureValue(figure).padStart(10)}  ${figure.label} (${figure.basis})`,
    ),
    '',
    `  ${describeFix(finding)}`,
    ...(fix.proof ? [`  ${describeProof(fix.proof)}`] : []),
    `  More: ${root}/${finding.docs}`,
  ];
}

function formatModels(coverage: Coverage): string[][] {
  const { layers = [] } = coverage;
  return [
    ...(layers.length > 0
      ? [{ heading: 'Attention layers', lines: layers.map(describeLayer) }]
      : []),
    ...describeExperiments(coverage),
  ].map(formatList);
}

function formatList({ heading, lines }: { heading: string; lines: string[] }): string[] {
  return [`${heading}:`, ...lines.map((line) => `  ${line}`)];
}

function formatCoverage({ calls, coverage, engine, capture }: Report): string[] {
  const endings = {
    end: 'to the end of the script',
    steps: 'as asked',
    nonfinite: 'to the first NaN or Inf',
    failure: 'until the run ended',
    halted: 'until it was stopped',
    running: 'so far',
  };
  const skipped = coverage.skippedSteps ? ` (${coverage.skippedSteps} skipped)` : '';
  const tests = coverage.tests ? ` in ${counted(coverage.tests, 'test')}` : '';
  const ranks = coverage.ranks ? ` on ${counted(coverage.ranks.length, 'rank')}` : '';
  const isTrained = coverage.steps > 0 || coverage.stoppedAt !== 'end';
  const linesOf = (site: CallSite): string[] => {
    const covered = coverage.sites[site.site];
    const rank = site.rank === undefined ? '' : `rank ${site.rank}, `;
    const name = rank + [site.module ?? site.name, formatPlace(site)].filter(Boolean).join(' at ');
    const test = site.test === undefined ? '' : ` in ${site.test}`;
    const isUnread = covered.hasUnreadCalls && site.count === 0;
    const seen = `${counted(site.count, 'call')}, ${describeCompared(covered)}`;
    return [
      `  ${name}${test}: ${isUnread ? 'ran, but was not checked' : seen}`,
      ...covered.skipped
        .filter((reason) => isTrained || reason !== NO_BACKWARD)
        .map((reason) => `    ${reason}`),
    ];
  };
  return [
    `Watched ${describeLength(coverage)}${skipped}${tests}${ranks}, ${endings[coverage.stoppedAt]}.`,
    ...listSites(calls, linesOf, '  '),
    ...coverage.notes,
    `Engine: ${describeEngine(engine)}`,
    `Capture: ${capture ?? 'none'}`,
  ];
}

function describeCompared({ compared, callsCompared, largestError = 0 }: SiteCoverage): string {
  if (compared === 'nothing') return 'none compared';
  return `${compared} of ${callsCompared} compared, largest error ${formatError(largestError)}`;
}
