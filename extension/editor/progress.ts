/** Turns the engine's progress into a message and a percentage. */
import type * as vscode from 'vscode';
import { counted } from '../model/format';
import type { Progress } from '../protocol/engine-messages';

export function reporter(
  bar: vscode.Progress<{ message: string; increment?: number }>,
  steps: number | undefined,
): (progress: Progress) => void {
  let shown = 0;
  const show = (message: string, percent: number): void => {
    bar.report({ message, increment: percent - shown || undefined });
    shown = percent;
  };
  return (progress) => {
    if (progress.phase === 'replaying') {
      show(
        `replaying call ${progress.done + 1} of ${progress.total}`,
        80 + (20 * progress.done) / progress.total,
      );
    } else if (progress.phase === 'sweeping') {
      show(`${counted(progress.inputs, 'input')}, ${progress.failed} failed`, 100 * progress.share);
    } else if (progress.calls + progress.steps === 0) {
      show('starting the script', 0);
    } else if (steps) {
      show(
        `${progress.steps} of ${counted(steps, 'step')}, ${counted(progress.calls, 'attention call')}`,
        (80 * progress.steps) / steps,
      );
    } else show('running', 0);
  };
}
