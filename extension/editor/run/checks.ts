/** Runs one script at a time, as a check or a watch, with progress and Cancel. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import {
  COMPARED_STEPS,
  DEFAULT_SWEEP_SECONDS,
  LONGEST_SWEEP_SECONDS,
} from '../../common/constants';
import { CheckProblem, uncheckedDiagnosis, usage } from '../../common/problems';
import { type EngineClient, NO_PYTHON } from '../../engine/client';
import { counted } from '../../model/format';
import type { KernelInput } from '../../model/kernel-input';
import type { CheckRequest } from '../../protocol/check-request';
import type { Diagnosis, Live } from '../../protocol/engine-messages';
import type { ScriptToCompare } from '../../protocol/comparison';
import type { Finding } from '../../protocol/report';
import { formatReport } from '../../text/report';
import type { Engines } from '../engines';
import { gpuSetting } from '../gpus';
import { subjectOf } from '../kernel-tests/items';
import { plainText } from '../plain-text';
import { reporter } from '../progress';
import { nameOf, type Origin, Result, type RunOptions } from '../results/result';
import type { Results } from '../results/results';
import { findInterpreter } from './interpreter';
import type { LaunchAnswers } from './launch-answers';
import type { LaunchPlan } from './launch-plan';

const CONSENT = 'toldThatScriptRuns';
const EFFECTS = [
  'A check sets aside the files that it writes, starts no W&B run and pushes to no hub.',
  'All else really happens, as do the writes of other programs where the system cannot refuse them.',
  'With attnscope.write, and in a watch, it does all that it normally would: checkpoints and logging included.',
].join(' ');

export class Checks implements vscode.Disposable {
  private engine: EngineClient | undefined;
  private interrupt: (() => Promise<void>) | undefined;
  private readonly live = new vscode.EventEmitter<{ result: Result; live: Live }>();
  /** While a watch goes on. */
  readonly onLive = this.live.event;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly engines: Engines,
    private readonly results: Results,
    private readonly output: vscode.OutputChannel,
    private readonly launchAnswers: LaunchAnswers,
  ) {}

  async check(script: vscode.Uri, options: RunOptions = {}): Promise<Result | undefined> {
    const settings = vscode.workspace.getConfiguration('attnscope', script);
    const { watch, cpu = settings.get('cpu', false), compile } = options;
    const steps = watch ? undefined : Math.max(1, Math.floor(settings.get('steps', 50)) || 1);
    const length = steps ? `for up to ${counted(steps, 'step')}` : 'until it ends or fails';
    const gpu = await gpuSetting(script, options.gpu);
    if (!(await this.hasConsent(script, length))) return undefined;
    await savePythonFiles();
    const python = await findInterpreter(script);
    const plan =
      python === undefined ? undefined : await this.launchAnswers.planFor(script, python);
    const request: CheckRequest | undefined = plan && {
      target: plan.target,
      cwd: plan.cwd,
      env: plan.env,
      steps,
      gpu,
      watch,
      cpu,
      compile,
      budget: Math.max(0, settings.get('budget', 0)) || undefined,
      write: settings.get('write', false),
      tokens: settings.get('tokens', false),
      destination: { store: this.engines.store },
    };
    return this.run(script, { kind: 'script', options }, request, async (engine) => {
      if (!plan || !request) return uncheckedDiagnosis(NO_PYTHON);
      this.output.appendLine(`Running ${describePlan(plan)}, ${length}.\n`);
      return engine.diagnose('check', request);
    });
  }

  /** How `compare` is to run a script. Undefined if the user declines. */
  async toCompare(script: vscode.Uri): Promise<ScriptToCompare | undefined> {
    const settings = vscode.workspace.getConfiguration('attnscope', script);
    const length = `for up to ${counted(COMPARED_STEPS, 'step')}, and once more if a cause is found`;
    if (!(await this.hasConsent(script, length))) return undefined;
    await savePythonFiles();
    const python = await findInterpreter(script);
    if (python === undefined) throw new CheckProblem(NO_PYTHON);
    const { target, cwd, env } = await this.launchAnswers.planFor(script, python);
    return {
      target,
      cwd,
      env,
      steps: COMPARED_STEPS,
      cpu: settings.get('cpu', false),
      budget: Math.max(0, settings.get('budget', 0)) || undefined,
      write: settings.get('write', false),
      destination: { store: this.engines.store },
    };
  }

  /** Sweeps one kernel of a file. `first` are the inputs that failed the last time. */
  async test(file: vscode.Uri, name: string, first?: KernelInput[]): Promise<Result> {
    const settings = vscode.workspace.getConfiguration('attnscope.kernelTests', file);
    await savePythonFiles();
    const python = await findInterpreter(file);
    const plan = python === undefined ? undefined : await this.launchAnswers.planFor(file, python);
    return this.run(subjectOf(file, name), { kind: 'kernel' }, undefined, async (engine) => {
      if (!python || !plan) return uncheckedDiagnosis(NO_PYTHON);
      const seconds = settings.get<number>('seconds', 0);
      return engine.diagnose('test', {
        python: 'python' in plan.target ? plan.target.python : python,
        file: file.fsPath,
        name,
        cwd: plan.cwd,
        env: plan.env,
        seconds: seconds > 0 ? Math.min(seconds, LONGEST_SWEEP_SECONDS) : DEFAULT_SWEEP_SECONDS,
        seed: settings.get('seed', 0) >>> 0,
        first,
        store: this.engines.sweepStore,
        keepsTensors: true,
      });
    });
  }

  /** A notebook's kernel does the work, and `interrupt` ends it. */
  async checkInKernel(
    notebook: vscode.Uri,
    origin: Origin,
    work: () => Promise<Diagnosis>,
    interrupt: () => Promise<void>,
  ): Promise<Result> {
    this.requireIdle();
    this.interrupt = interrupt;
    try {
      return await this.run(notebook, origin, undefined, work);
    } finally {
      this.interrupt = undefined;
    }
  }

  /** Runs a script with a finding's edit made in a copy. The results stay as they are. */
  async trial(finding: Finding, edit: string, request: CheckRequest): Promise<Diagnosis> {
    const { results, engines } = this;
    this.requireIdle();
    results.setTrying(finding);
    try {
      this.output.appendLine(`\nRunning the script again, to try a fix: ${edit}.\n`);
      const location = vscode.ProgressLocation.Notification;
      const bar = { title: 'Trying the fix on a copy', location, cancellable: true };
      return await vscode.window.withProgress(bar, (progress, token) => {
        this.engine = engines.create(reporter(progress, request.steps));
        token.onCancellationRequested(() => this.cancel());
        return this.engine.diagnose('check', request);
      });
    } finally {
      if (this.engine) engines.park(this.engine);
      this.engine = undefined;
      results.setTrying(undefined);
    }
  }

  /** A script whose writes are real is stopped as by Ctrl+C, and killed when asked again. */
  async cancel(): Promise<void> {
    await (this.interrupt ? this.interrupt() : this.engine?.halt());
  }

  dispose(): void {
    void this.engine?.stop();
    this.live.dispose();
  }

  private async hasConsent(script: vscode.Uri, length: string): Promise<boolean> {
    if (this.context.globalState.get(CONSENT)) return true;
    const detail = `It runs ${length}. ${EFFECTS} You will not be asked again.`;
    const question = `Attnscope really runs ${basename(script.fsPath)}.`;
    if (!(await vscode.window.showWarningMessage(question, { modal: true, detail }, 'Run')))
      return false;
    await this.context.globalState.update(CONSENT, true);
    return true;
  }

  private requireIdle(): void {
    const { running, trying, isWatching } = this.results;
    if (!running && !trying) return;
    throw usage(
      running
        ? `${nameOf(running.subject)} is still being ${isWatching ? 'watched' : 'checked'}.`
        : 'A fix is still being tried.',
      'Wait for it, or cancel it.',
    );
  }

  private async run(
    script: vscode.Uri,
    given: Origin,
    request: CheckRequest | undefined,
    work: (engine: EngineClient) => Promise<Diagnosis>,
  ): Promise<Result> {
    const { results, engines } = this;
    this.requireIdle();
    const { origin, baseline } = results.begin(script, given);
    const isWatch = results.isWatching;
    const resultOf = (diagnosis: Diagnosis): Result =>
      new Result(diagnosis, script, origin, baseline);
    this.output.clear();
    try {
      const title = `${isWatch ? 'Watching' : origin.kind === 'kernel' ? 'Testing' : 'Checking'} ${plainText(nameOf(script))}`;
      // A watch can take days, so its progress goes in the status bar.
      const location = vscode.ProgressLocation[isWatch ? 'Window' : 'Notification'];
      const bar = { title, location, cancellable: true };
      const diagnosis = await vscode.window.withProgress(bar, (progress, token) => {
        const onLive = (live: Live): void => {
          this.noteLive(
            live.type === 'interim' ? resultOf(live.diagnosis) : results.of(script),
            live,
          );
        };
        this.engine = engines.create(reporter(progress, request?.steps), onLive, () => {
          this.showStopping(script);
        });
        token.onCancellationRequested(() => this.cancel());
        return work(this.engine);
      });
      this.output.append(`\n${formatReport(diagnosis.report, this.context.extensionPath)}`);
      const result = new Result(diagnosis, script, origin, baseline, request);
      await results.add(result);
      return result;
    } finally {
      if (this.engine) engines.park(this.engine);
      this.engine = engines.watching = undefined;
      results.end();
    }
  }

  /** Shows a notification until the run has ended. */
  private showStopping(script: vscode.Uri): void {
    const { results } = this;
    if (results.running) results.running.isStopping = true;
    results.touch();
    const title = `Waiting for ${plainText(basename(script.fsPath))} to stop, so that it can finish saving. [Kill it](command:attnscope.cancel)`;
    const untilEnded = (): Promise<void> =>
      new Promise((resolve) => {
        const subscription = results.onDidChange(() => {
          if (results.running) return;
          subscription.dispose();
          resolve();
        });
      });
    const location = vscode.ProgressLocation.Notification;
    void vscode.window.withProgress({ title, location }, untilEnded);
  }

  private noteLive(result: Result | undefined, live: Live): void {
    if (!result || !this.engine) return;
    if (live.type === 'history') {
      result.overview.history = live.history;
      result.report.coverage.steps = live.steps;
      for (const site of result.report.calls) site.count = live.counts.at(site.site) ?? site.count;
      this.results.touch();
    } else {
      this.engines.watching = { engine: this.engine, capture: result.report.capture };
      void this.results.add(result);
    }
    this.live.fire({ result, live });
  }
}

async function savePythonFiles(): Promise<void> {
  const unsaved = vscode.workspace.textDocuments.filter(
    (open) => open.isDirty && !open.isUntitled && open.languageId === 'python',
  );
  await Promise.all(unsaved.map((document) => document.save()));
}

function describePlan({ target, cwd, configuration }: LaunchPlan): string {
  const command =
    'command' in target
      ? target.command.join(' ')
      : `${[target.script, ...target.args].join(' ')} with ${target.python}`;
  return `${command}, in ${cwd}${configuration ? `, as "${configuration}" in launch.json says` : ''}`;
}
