/** Diagnoses a capture, or a script as it runs, and tells the client how far it has got. */
import { diagnose } from '../analysis/diagnose';
import { isReplayable } from '../analysis/read/head-group';
import type { CheckOptions } from '../analysis/replay/check-calls';
import type { Capture } from '../capture/capture';
import { readCapture } from '../capture/folder';
import type { CheckRequest, PredictionTarget } from '../protocol/check-request';
import type { Diagnosis, FromEngine } from '../protocol/engine-messages';
import type { Replayer } from './gpu/replayer';
import { LiveReports } from './script/live';
import { type Halt, runScript } from './script/run';
import type { OpenCaptures } from './store/open-captures';
import { readSetAside } from './store/set-aside';
import { loadedCopiesIn, loadedSourcesIn } from './store/sources';

const REPLAY_BUDGET_MS = 30_000;
/** Kept short, because the training uses the same GPU. */
const INTERIM_BUDGET_MS = 2000;

export interface EngineHost {
  replayer: () => Promise<Replayer>;
  captures: OpenCaptures;
  probeFolder: string;
  /** The environment for the user's script. */
  env: NodeJS.ProcessEnv;
  send: (message: FromEngine) => void;
}

export class Diagnoser {
  /** Set while a script runs. */
  private haltScript: Halt | undefined;
  private scriptEnded: Promise<unknown> | undefined;

  constructor(private readonly host: EngineHost) {}

  async check(asked: CheckRequest): Promise<Diagnosis> {
    // Code that the user has not accepted must not change their files.
    const request = asked.copies ? { ...asked, write: false, watch: false } : asked;
    const live = new LiveReports((capture) => this.report(capture, request, true), this.host.send);
    const capture = await this.run(request, live);
    const diagnosis = await this.report(capture, request);
    return request.copies
      ? { ...diagnosis, copiesLoaded: loadedCopiesIn(capture.path) }
      : diagnosis;
  }

  async run(request: CheckRequest, live?: LiveReports): Promise<Capture> {
    const { probeFolder, env, send } = this.host;
    // The shaders compile while the script starts.
    void this.host.replayer().then((kernels) => kernels.prepare());
    const ended = runScript(request, {
      probeFolder,
      env,
      send,
      onStart: (halt) => (this.haltScript = halt),
      onPoll: (follower) => {
        if (request.watch) live?.poll(follower);
      },
    });
    this.scriptEnded = ended;
    const { folder, ending } = await ended.finally(
      () => (this.haltScript = this.scriptEnded = undefined),
    );
    await live?.end();
    const capture = readCapture(folder);
    // On a full disk the manifest may lack the exit status.
    Object.assign(capture.manifest, ending);
    return capture;
  }

  /** Resolves once the script has ended. */
  async halt(how: Parameters<Halt>[0]): Promise<void> {
    await this.haltScript?.(how);
    await this.scriptEnded;
  }

  async report(
    capture: Capture,
    { gpu, backend }: PredictionTarget,
    isInterim = false,
  ): Promise<Diagnosis> {
    const options = await this.replayOptions(isInterim);
    const { kernels } = options;
    // Compile first, so that it does not count against the time budget.
    if (capture.calls.some(isReplayable)) await kernels.prepare();
    const { report, overview } = await diagnose(capture, { ...options, gpu, backend });
    this.host.captures.noteDiagnosed(capture);
    const source = { capture: capture.path };
    const setAside = readSetAside(capture.path);
    // A shell does not start a program whose output it cannot redirect.
    if (setAside?.wrapper && report.problem?.code === 'no-python')
      report.problem.nextStep += ' If a `> file` was refused, use `| tee file` or --write.';
    return {
      report: { version: 1, engine: kernels.info, ...report, setAside },
      overview,
      source,
      loaded: loadedSourcesIn(capture.path),
    };
  }

  async replayOptions(isInterim = false): Promise<CheckOptions & { kernels: Replayer }> {
    const { replayer, send } = this.host;
    return {
      kernels: await replayer(),
      now: () => performance.now(),
      budgetMs: isInterim ? INTERIM_BUDGET_MS : REPLAY_BUDGET_MS,
      onProgress: (done, total) => {
        if (!isInterim) send({ type: 'progress', progress: { phase: 'replaying', done, total } });
      },
    };
  }
}
