/** Tests kernels one after another, and gives the Testing view their results. */
import * as vscode from 'vscode';
import { CheckProblem } from '../../common/problems';
import type { KernelInput } from '../../model/kernel-input';
import type { Report } from '../../protocol/report';
import { formatReport } from '../../text/report';
import { describeFix } from '../../text/summary';
import type { Services } from '../feature';
import { present } from '../results/present';
import type { Result } from '../results/result';

/** By test item: the smallest inputs that failed in its last run. */
const FAILURES = 'kernelFailures';
type Failures = Record<string, KernelInput[] | undefined>;

export async function runTests(
  services: Services,
  controller: vscode.TestController,
  request: vscode.TestRunRequest,
): Promise<Report | undefined> {
  const { checks, context, resultPanel } = services;
  const failures = (): Failures => context.workspaceState.get(FAILURES, {});
  const hasFailed = ({ id }: vscode.TestItem): number => Number(failures()[id] !== undefined);
  const items = (request.include ?? [...controller.items].map(([, item]) => item))
    .flatMap((item) => (item.parent ? [item] : [...item.children].map(([, child]) => child)))
    .filter((item) => !request.exclude?.some((each) => each === item || each === item.parent))
    .sort((a, b) => hasFailed(b) - hasFailed(a));
  const run = controller.createTestRun(request);
  const stop = run.token.onCancellationRequested(() => checks.cancel());
  const results: Result[] = [];
  try {
    for (const item of items) run.enqueued(item);
    for (const item of items) {
      if (run.token.isCancellationRequested || !item.uri) break;
      run.started(item);
      const result = await checks
        .test(item.uri, item.label, failures()[item.id])
        .catch((error: unknown) => {
          if (error instanceof CheckProblem)
            run.errored(item, new vscode.TestMessage(error.message));
          throw error;
        });
      results.push(result);
      record(run, item, result, context.extensionPath);
      const { verdict, findings, coverage, problem } = result.report;
      const failed = findings.flatMap(({ evidence }) => evidence.smallest ?? []);
      if (verdict !== 'unchecked')
        await context.workspaceState.update(FAILURES, {
          ...failures(),
          [item.id]: failed.length > 0 ? failed : undefined,
        });
      if (coverage.stoppedAt === 'halted' || problem?.code === 'cancelled') break;
    }
  } finally {
    stop.dispose();
    run.end();
  }
  const shown = results.find(({ report }) => report.findings.length > 0) ?? results.at(-1);
  return present(resultPanel, shown, shown?.report.kernel !== undefined);
}

function record(run: vscode.TestRun, item: vscode.TestItem, result: Result, root: string): void {
  const { report } = result;
  const { findings, problem, kernel, coverage } = report;
  const message = (text: string, location: vscode.Location): vscode.TestMessage =>
    Object.assign(new vscode.TestMessage(text), { location });
  const ms = kernel && 1000 * kernel.seconds;
  run.appendOutput(formatReport(report, root).replaceAll('\n', '\r\n'), undefined, item);
  if (findings.length > 0)
    run.failed(
      item,
      findings.map((each) => message(`${each.message}\n${describeFix(each)}`, result.locate(each))),
      ms,
    );
  else if (coverage.stoppedAt === 'halted' || problem?.code === 'cancelled') run.skipped(item);
  else if (problem)
    run.errored(item, message(`${problem.message} ${problem.nextStep}`, result.locate(problem)));
  else run.passed(item, ms);
}
