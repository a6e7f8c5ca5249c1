/** How the run ended, and what it was doing then. */
import type { Capture, Process } from '../capture/capture';
import type { ScriptException } from '../capture/schema';
import { shortPlace } from '../model/format';
import type { Coverage, Problem } from '../protocol/report';
import { nameOf } from './places';

const LACKS_LAUNCHER = /env:\/\/ rendezvous|^'(?:(?:LOCAL_)?RANK|WORLD_SIZE)'$/;
const LACKS_CUDA =
  /not compiled with CUDA|no NVIDIA driver|No CUDA GPUs are available|torch\.cuda\.is_available\(\) is False|NCCL built in|only supported with GPUs|has no attribute '_cuda_|CUDA (is )?(not available|required)|Cannot access accelerator device/i;
/** What the other ranks raise when one has gone, and what a launcher raises after them. */
const FOLLOWS_A_PEER =
  /Connection (closed|reset) by peer|Broken pipe|ChildFailedError|CalledProcessError|Process(Raised|Exited)Exception|SignalException/;

/** With no engine, nothing waited for the script, so its own last event has to do. */
function exitOf({ manifest, processes }: Capture): Capture['manifest']['exit'] {
  const started = processes.filter(({ isFirst }) => isFirst);
  if (!manifest.standalone || !started.every(({ hasEnded }) => hasEnded)) return manifest.exit;
  return { code: Number(started.some(({ exception }) => exception)), signal: null };
}

function isHalted({ manifest, processes }: Capture): boolean {
  const isInterrupted = ({ isWatched, exception }: Process): boolean =>
    Boolean(isWatched) && exception?.type === 'KeyboardInterrupt';
  return manifest.halted ?? processes.some(isInterrupted);
}

export function stoppedAt(capture: Capture): Coverage['stoppedAt'] {
  const stoppedFor = capture.processes.find((process) => process.stoppedFor)?.stoppedFor;
  if (stoppedFor) return stoppedFor;
  if (isHalted(capture)) return 'halted';
  return exitOf(capture)?.code === 0 ? 'end' : 'failure';
}

export function runProblem(capture: Capture): Problem | undefined {
  const { manifest, processes, sites } = capture;
  const exit = exitOf(capture);
  const lost = processes.find((process) => process.lost);
  if (lost) {
    return {
      code: 'probe-failed',
      message: `Recording stopped at step ${lost.steps}${onRank(lost)}: ${lost.lost ?? ''}.`,
      nextStep: 'Make room on that disk, or put the capture elsewhere with --out.',
    };
  }
  if (processes.some((process) => process.stoppedFor) || isHalted(capture)) return undefined;
  if (!exit) {
    const steps = Math.max(0, ...processes.map((process) => process.steps));
    return {
      code: 'cancelled',
      message: manifest.standalone
        ? `The run was killed, crashed or is still going: its record ends at step ${steps}.${inFlight(processes)}`
        : `The run was stopped before it finished.${inFlight(processes)}`,
      nextStep: manifest.standalone
        ? "Read the job's output, or copy the capture again once it has ended."
        : 'Check again and let it finish, or lower the number of steps.',
    };
  }
  if (processes.length === 0) {
    return {
      code: 'no-python',
      message: `${manifest.command[0]} ran without loading the probe.`,
      nextStep: 'Use Python 3.9 or newer, without -I, -E or -S, and let it inherit PYTHONPATH.',
    };
  }
  const old = processes.find((process) => process.torch?.unsupported);
  if (old?.torch) {
    return {
      code: 'no-torch',
      message: `PyTorch ${old.torch.version} is too old for the probe.`,
      nextStep: 'Use PyTorch 2.5 or newer.',
    };
  }
  if (exit.code === 0) return undefined;
  const failed = processes.findLast(
    ({ exception }) => exception && !FOLLOWS_A_PEER.test(`${exception.type} ${exception.message}`),
  );
  if (failed?.exception) return exceptionProblem(failed.exception, failed, sites.length > 0);
  const echo = processes.findLast(({ exception }) => exception);
  if (echo?.exception && !inFlight(processes))
    return exceptionProblem(echo.exception, echo, sites.length > 0);
  const place = processes.find((process) => process.inFlight)?.inFlight?.site.location;
  return {
    code: 'script-failed',
    message: `The script ${exit.signal ? `was ended by ${exit.signal}` : `exited with status ${exit.code ?? 'unknown'}`}.${inFlight(processes)}`,
    nextStep:
      exit.signal === 'SIGKILL'
        ? 'It may have run out of memory: try a smaller batch.'
        : "Read the script's output, fix the cause and check again.",
    ...(place && { file: place.file, line: place.line }),
  };
}

function onRank({ rank }: Process): string {
  return rank === undefined ? '' : ` on rank ${rank}`;
}

function inFlight(processes: Process[]): string {
  const sentences = processes.flatMap(({ inFlight: flight, rank }) => {
    if (!flight) return [];
    const { site, phase, step } = flight;
    const where = site.location ? ` at ${shortPlace(site.location)}` : '';
    const who = rank === undefined ? 'It' : `Rank ${rank}`;
    return ` ${who} was inside the ${phase} pass of ${nameOf(site)}${where}, in step ${step}.`;
  });
  return sentences.slice(0, 4).join('');
}

export function exceptionProblem(
  exception: ScriptException,
  process: Process,
  sawAttention: boolean,
): Problem {
  const { type, message, location, missingModule } = exception;
  const place = location && { file: location.file, line: location.line };
  const python = process.python ?? 'The interpreter';
  if (missingModule === 'torch') {
    return {
      code: 'no-torch',
      message: `${python} has no PyTorch.`,
      nextStep: 'Choose the interpreter that you train with, or install torch in this one.',
    };
  }
  if (['SyntaxError', 'IndentationError', 'TabError'].includes(type)) {
    return {
      code: 'syntax-error',
      message: `The script has a syntax error: ${message}.`,
      nextStep: 'Fix that line and check again.',
      ...place,
    };
  }
  const summary = [type, message.split('\n')[0]].filter(Boolean).join(': ').replace(/[.!]$/, '');
  const assertsCuda = /assert\b.*cuda\.is_available/.test(location?.text ?? '');
  if ((assertsCuda || LACKS_CUDA.test(message)) && process.redirections.length === 0) {
    return {
      code: 'no-cuda',
      message: `The script needs CUDA, which ${python} does not have here (${summary}).`,
      nextStep: "Run it on the CPU with --cpu, and name a GPU to predict that one's backend.",
      ...place,
    };
  }
  return {
    code: 'script-failed',
    message: `The script failed ${sawAttention ? `at step ${process.steps}` : 'before any attention call'}${onRank(process)} with ${summary}.`,
    nextStep: nextStepAfter(exception, python),
    ...place,
  };
}

function nextStepAfter({ missingModule, message }: ScriptException, python: string): string {
  if (missingModule)
    return `Install ${missingModule} for ${python}, or choose the interpreter that you train with.`;
  return LACKS_LAUNCHER.test(message)
    ? 'It needs a launcher such as torchrun: set attnscope.launcher, or give the whole command after -- in a terminal.'
    : "Fix that error and check again; the traceback is in the script's output.";
}
