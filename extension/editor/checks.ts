/** Runs one check or watch, or reads one capture or file, at a time, with progress and Cancel. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { type EngineClient, NO_PYTHON } from '../engine/client';
import { counted } from '../model/format';
import {
  type CheckRequest,
  type Diagnosis,
  type Live,
  uncheckedDiagnosis,
} from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';
import { formatReport } from '../protocol/text';
import type { Engines } from './engines';
import { gpuSetting } from './gpus';
import { findInterpreter } from './interpreter';
import { type LaunchPlan, planLaunch } from './launch-plan';
import { plainText } from './plain-text';
import { reporter } from './progress';
import type { ReplayOptions } from './replay-options';
import type { Result, Results } from './results';

const CONSENT = 'toldThatScriptRuns';

export type RunOptions = Pick<CheckRequest, 'watch' | 'cpu' | 'compile'> & { gpu?: string };

export class Checks implements vscode.Disposable {
  private engine: EngineClient | undefined;
  private readonly live = new vscode.EventEmitter<{ result: Result; live: Live }>();
  /** While a watch goes on. */
  readonly onLive = this.live.event;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly engines: Engines,
    private readonly results: Results,
    private readonly output: vscode.OutputChannel,
  ) {}

  async check(script: vscode.Uri, options: RunOptions = {}): Promise<Result | undefined> {
    const settings = vscode.workspace.getConfiguration('attnscope', script);
    const { watch, cpu = settings.get('cpu', false), compile } = options;
    const steps = watch ? undefined : Math.max(1, Math.floor(settings.get('steps', 50)) || 1);
    const length = steps ? `for up to ${counted(steps, 'step')}` : 'until it ends or fails';
    const gpu = await gpuSetting(script, options.gpu);
    if (!(await this.hasConsent(script, length))) return undefined;
    const unsaved = vscode.workspace.textDocuments.filter(
      (open) => open.isDirty && !open.isUntitled && open.languageId === 'python',
    );
    await Promise.all(unsaved.map((document) => document.save()));
    const python = await findInterpreter(script);
    const plan = python === undefined ? undefined : launchPlanFor(script, python);
    return this.run(script, { steps, watch }, async (engine) => {
      if (!plan) return uncheckedDiagnosis(NO_PYTHON);
      this.output.appendLine(`Running ${describePlan(plan)}, ${length}.\n`);
      const store = vscode.Uri.joinPath(this.context.globalStorageUri, 'captures').fsPath;
      const budget = Math.max(0, settings.get('budget', 0)) || undefined;
      const { target, cwd, env } = plan;
      return engine.diagnose('check', {
        ...{ target, cwd, env, steps, gpu, watch, cpu, compile, budget },
        destination: { store },
      });
    });
  }

  async openCapture(folder: vscode.Uri): Promise<Result> {
    const roots = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri.fsPath);
    const request = { capture: folder.fsPath, gpu: await gpuSetting(folder), roots };
    return this.run(folder, {}, (engine) => engine.diagnose('report', request));
  }

  async replay(file: vscode.Uri, options: ReplayOptions): Promise<Result> {
    const request = { ...options, gpu: await gpuSetting(file, options.gpu), file: file.fsPath };
    return this.run(file, {}, (engine) => engine.diagnose('replay', request));
  }

  /** A watch still gives its report. */
  async cancel(): Promise<void> {
    await (this.results.isWatching ? this.engine?.halt() : this.engine?.stop());
  }

  dispose(): void {
    void this.engine?.stop();
    this.live.dispose();
  }

  private async hasConsent(script: vscode.Uri, length: string): Promise<boolean> {
    if (this.context.globalState.get(CONSENT)) return true;
    const detail = `It runs ${length}, and does all that it normally would: checkpoints and logging included. You will not be asked again.`;
    const question = `Attnscope really runs ${basename(script.fsPath)}.`;
    if (!(await vscode.window.showWarningMessage(question, { modal: true, detail }, 'Run')))
      return false;
    await this.context.globalState.update(CONSENT, true);
    return true;
  }

  private async run(
    subject: vscode.Uri,
    { steps, watch = false }: Pick<CheckRequest, 'steps' | 'watch'>,
    work: (engine: EngineClient) => Promise<Diagnosis>,
  ): Promise<Result> {
    if (this.results.running) {
      throw new CheckProblem({
        code: 'usage',
        message: `${basename(this.results.running.fsPath)} is still being ${this.results.isWatching ? 'watched' : 'checked'}.`,
        nextStep: 'Wait for it, or cancel it.',
      });
    }
    this.results.begin(subject, watch);
    this.output.clear();
    let result: Result | undefined;
    try {
      const title = `${watch ? 'Watching' : 'Checking'} ${plainText(basename(subject.fsPath))}`;
      // A notification is no place for something that takes days.
      const location = vscode.ProgressLocation[watch ? 'Window' : 'Notification'];
      const options = { title, location, cancellable: true };
      const diagnosis = await vscode.window.withProgress(options, (progress, token) => {
        this.engine = this.engines.create(reporter(progress, steps), (live) => {
          this.noteLive(subject, live);
        });
        if (watch) this.engines.watching = this.engine;
        token.onCancellationRequested(() => this.cancel());
        return work(this.engine);
      });
      this.output.append(`\n${formatReport(diagnosis.report, this.context.extensionPath)}`);
      return (result = { ...diagnosis, subject, isStale: this.wasEdited(subject) });
    } finally {
      if (this.engine) this.engines.park(this.engine);
      this.engine = this.engines.watching = undefined;
      this.results.finish(result);
    }
  }

  /** Since a watch began. */
  private wasEdited(subject: vscode.Uri): boolean {
    return this.results.of(subject)?.isStale ?? false;
  }

  private noteLive(subject: vscode.Uri, live: Live): void {
    const result =
      live.type === 'interim'
        ? { ...live.diagnosis, subject, isStale: this.wasEdited(subject) }
        : this.results.of(subject);
    if (!result) return;
    if (live.type === 'history') {
      result.overview.history = live.history;
      result.report.coverage.steps = live.steps;
    }
    this.results.update(result);
    this.live.fire({ result, live });
  }
}

function launchPlanFor(script: vscode.Uri, python: string): LaunchPlan {
  return planLaunch({
    script: script.fsPath,
    python,
    workspace: vscode.workspace.getWorkspaceFolder(script)?.uri.fsPath,
    settings: vscode.workspace.getConfiguration(undefined, script).get('attnscope'),
    configurations: vscode.workspace.getConfiguration('launch', script).get('configurations', []),
  });
}

function describePlan({ target, cwd, configuration }: LaunchPlan): string {
  const command =
    'command' in target
      ? target.command.join(' ')
      : `${[target.script, ...target.args].join(' ')} with ${target.python}`;
  return `${command}, in ${cwd}${configuration ? `, as "${configuration}" in launch.json says` : ''}`;
}
