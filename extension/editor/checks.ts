/** Runs one check or reads one capture or file at a time, with progress and Cancel. */
import { basename, dirname } from 'node:path';
import * as vscode from 'vscode';
import { type EngineClient, NO_PYTHON } from '../engine/client';
import { counted } from '../model/format';
import { type Diagnosis, type Progress, uncheckedDiagnosis } from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';
import { formatReport } from '../protocol/text';
import type { Engines } from './engines';
import { gpuSetting } from './gpus';
import { findInterpreter } from './interpreter';
import { plainText } from './plain-text';
import type { ReplayOptions } from './replay-options';
import type { Result, Results } from './results';

const CONSENT = 'toldThatScriptRuns';

export class Checks implements vscode.Disposable {
  private engine: EngineClient | undefined;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly engines: Engines,
    private readonly results: Results,
    private readonly output: vscode.OutputChannel,
  ) {}

  async check(script: vscode.Uri): Promise<Result | undefined> {
    const steps = Math.max(
      1,
      Math.floor(vscode.workspace.getConfiguration('attnscope', script).get('steps', 50)) || 1,
    );
    const gpu = await gpuSetting(script);
    if (!(await this.hasConsent(script, steps))) return undefined;
    const unsaved = vscode.workspace.textDocuments.filter(
      (open) => open.isDirty && !open.isUntitled && open.languageId === 'python',
    );
    await Promise.all(unsaved.map((document) => document.save()));
    const python = await findInterpreter(script);
    return this.run(script, steps, async (engine) => {
      if (!python) return uncheckedDiagnosis(NO_PYTHON);
      const cwd = vscode.workspace.getWorkspaceFolder(script)?.uri.fsPath ?? dirname(script.fsPath);
      this.output.appendLine(
        `Running ${script.fsPath} with ${python}, in ${cwd}, for up to ${counted(steps, 'step')}.\n`,
      );
      return engine.diagnose('check', {
        target: { python, script: script.fsPath, args: [] },
        cwd,
        steps,
        gpu,
        destination: {
          store: vscode.Uri.joinPath(this.context.globalStorageUri, 'captures').fsPath,
        },
      });
    });
  }

  async openCapture(folder: vscode.Uri): Promise<Result> {
    const request = { capture: folder.fsPath, gpu: await gpuSetting(folder) };
    return this.run(folder, 0, (engine) => engine.diagnose('report', request));
  }

  async replay(file: vscode.Uri, options: ReplayOptions): Promise<Result> {
    const request = { ...options, gpu: await gpuSetting(file, options.gpu), file: file.fsPath };
    return this.run(file, 0, (engine) => engine.diagnose('replay', request));
  }

  async cancel(): Promise<void> {
    await this.engine?.stop();
  }

  dispose(): void {
    void this.cancel();
  }

  private async hasConsent(script: vscode.Uri, steps: number): Promise<boolean> {
    if (this.context.globalState.get(CONSENT)) return true;
    const detail = `It runs for up to ${counted(steps, 'step')}, and does all that it normally would: checkpoints and logging included. You will not be asked again.`;
    const question = `Attnscope really runs ${basename(script.fsPath)}.`;
    if (!(await vscode.window.showWarningMessage(question, { modal: true, detail }, 'Run')))
      return false;
    await this.context.globalState.update(CONSENT, true);
    return true;
  }

  private async run(
    subject: vscode.Uri,
    steps: number,
    work: (engine: EngineClient) => Promise<Diagnosis>,
  ): Promise<Result> {
    if (this.results.running) {
      throw new CheckProblem({
        code: 'usage',
        message: `${basename(this.results.running.fsPath)} is still being checked.`,
        nextStep: 'Wait for it, or cancel it.',
      });
    }
    this.results.begin(subject);
    this.output.clear();
    let result: Result | undefined;
    try {
      const title = `Checking ${plainText(basename(subject.fsPath))}`;
      const options = { title, location: vscode.ProgressLocation.Notification, cancellable: true };
      const diagnosis = await vscode.window.withProgress(options, (progress, token) => {
        this.engine = this.engines.create(reporter(progress, steps));
        token.onCancellationRequested(() => this.cancel());
        return work(this.engine);
      });
      this.output.append(`\n${formatReport(diagnosis.report, this.context.extensionPath)}`);
      return (result = { ...diagnosis, subject, isStale: false });
    } finally {
      if (this.engine) this.engines.park(this.engine);
      this.engine = undefined;
      this.results.finish(result);
    }
  }
}

function reporter(
  bar: vscode.Progress<{ message: string; increment?: number }>,
  steps: number,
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
    } else if (progress.calls + progress.steps === 0) {
      show('starting the script', 0);
    } else {
      show(
        `${progress.steps} of ${counted(steps, 'step')}, ${counted(progress.calls, 'attention call')}`,
        (80 * progress.steps) / steps,
      );
    }
  };
}
