import type { Report } from '../../protocol/report';
import type { Opening } from '../../protocol/webview-messages';
import { notableHeadOf } from '../../text/heads';
import type { ResultPanel } from '../panel/result-panel';
import { showProblem } from './notifications';
import type { Result } from './result';

/** Shows a result's problem and findings. A clean result opens the panel if `isWanted`, or for a head that stands out. */
export async function present(
  panel: ResultPanel,
  result: Result | undefined,
  isWanted = false,
  opening?: Opening,
): Promise<Report | undefined> {
  if (!result) return undefined;
  const { problem, findings } = result.report;
  if (problem) void showProblem(problem, result);
  const hasNews = findings.length > 0 || notableHeadOf(result.report) !== undefined;
  if (isWanted || hasNews || panel.isOpen) await panel.show(result, opening);
  return result.report;
}
