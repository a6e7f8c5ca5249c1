/** How the run ended, and what it was doing then. */
import type { Capture, Process } from '../../capture/capture';
import { PEER_IS_GONE } from '../../errors/pytorch';
import { shortPlace } from '../../model/format';
import type { Coverage, Problem } from '../../protocol/report';
import { nameOf } from '../read/places';
import { onRank } from '../replay/ranks';
import { exceptionProblem } from './exception-problem';

/** A shell reports a child that a signal ended as 128 plus its number. */
const SHELL_SIGNALS: Partial<Record<number, string>> = {
  130: 'SIGINT',
  137: 'SIGKILL',
  139: 'SIGSEGV',
  143: 'SIGTERM',
};

/** With no engine, nothing waited for the script, so its own last event has to do. */
function exitOf({ manifest, processes }: Capture): Capture['manifest']['exit'] {
  const started = processes.filter(({ isFirst }) => isFirst);
  if (!manifest.standalone || !started.every(({ hasEnded }) => hasEnded)) return manifest.exit;
  return { code: Number(started.some(({ exception }) => exception)), signal: null };
}

export function isHalted({ manifest, processes }: Capture): boolean {
  const isInterrupted = ({ isWatched, exception }: Process): boolean =>
    Boolean(isWatched) && exception?.type === 'KeyboardInterrupt';
  return manifest.halted ?? processes.some(isInterrupted);
}

export function stoppedAt(capture: Capture): Coverage['stoppedAt'] {
  const stoppedFor = capture.processes.find((process) => process.stoppedFor)?.stoppedFor;
  if (stoppedFor) return stoppedFor;
  if (isHalted(capture)) return 'halted';
  return exitOf(capture)?.code === 0 && failedProcesses(capture).length === 0 ? 'end' : 'failure';
}

/** Whatever the command's own status was. A helper that ran no attention may fail on purpose. */
function failedProcesses({ processes, calls }: Capture): Process[] {
  const attending = new Set(calls.map(({ process }) => process));
  const terminated = processes.flatMap((process) => process.terminated);
  return processes.filter((process) => {
    const { exception, status, hasEnded, recordsEnd, steps, test } = process;
    const isFirst = process.isFirst ?? processes.length === 1;
    const matters = isFirst || attending.has(process) || steps > 0 || test !== undefined;
    const isUnfinished =
      !hasEnded && (isFirst || (recordsEnd && !terminated.includes(process.pid ?? -1)));
    return matters && !process.isStartedByTest && Boolean(exception ?? status ?? isUnfinished);
  });
}

function hasOwnException({ exception }: Process): boolean {
  return exception !== undefined && !PEER_IS_GONE.test(`${exception.type} ${exception.message}`);
}

/** A real run saves as it exits, so an error there matters. A check's is only the result of its stop. */
function failedWhileStopping(capture: Capture): Problem | undefined {
  const failed = failedProcesses(capture).find(
    (each) =>
      each.isWatched &&
      (capture.manifest.halted ?? each.stoppedFor) &&
      hasOwnException(each) &&
      each.exception?.type !== 'KeyboardInterrupt',
  );
  if (!failed?.exception) return undefined;
  const problem = exceptionProblem(failed.exception, failed, true);
  const message = `${problem.message} It had been stopped, so what it saves on exit may be missing.`;
  return { ...problem, message };
}

export function wasKilledWhileStopping(capture: Capture): boolean {
  const { processes } = capture;
  return isHalted(capture) && processes.some(({ isFirst, hasEnded }) => isFirst && !hasEnded);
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
  const unsaved = failedWhileStopping(capture);
  if (unsaved ?? isHalted(capture)) return unsaved;
  if (processes.some((process) => process.stoppedFor)) {
    // A command may run several scripts, of which the probe stopped only one.
    const other = failedProcesses(capture).find(
      (each) =>
        each.isFirst &&
        each.torch &&
        each.rank === undefined &&
        !each.stoppedFor &&
        hasOwnException(each),
    );
    return other?.exception && exceptionProblem(other.exception, other, other.steps > 0);
  }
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
  const signal = exit.signal ?? SHELL_SIGNALS[exit.code ?? 0];
  if (processes.length === 0 && !signal) {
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
  const suspects = exit.code === 0 ? failedProcesses(capture) : processes;
  if (exit.code === 0 && suspects.length === 0) return undefined;
  const failed =
    suspects.findLast(hasOwnException) ??
    (inFlight(processes) ? undefined : suspects.findLast(({ exception }) => exception));
  if (failed?.exception) return exceptionProblem(failed.exception, failed, sites.length > 0);
  const place = processes.find((process) => process.inFlight)?.inFlight?.site.location;
  const how = signal ? `was ended by ${signal}` : `exited with status ${exit.code ?? 'unknown'}`;
  const when = processes.length === 0 ? ' before it had started to record' : '';
  const ending = exit.code === 0 ? hiddenEnding(suspects[0], capture) : `The script ${how}${when}.`;
  const reason = suspects.findLast(({ exitReason }) => exitReason)?.exitReason?.split('\n')[0];
  const said = reason ? ` It said: ${reason.replace(/[.!]$/, '')}.` : '';
  return {
    code: 'script-failed',
    message: `${ending}${said}${inFlight(processes)}`,
    nextStep:
      signal === 'SIGKILL'
        ? 'It may have run out of memory: try a smaller batch.'
        : "Read the script's output, fix the cause and check again.",
    ...(place && { file: place.file, line: place.line }),
  };
}

/** Of a process that failed inside a command that did not. */
function hiddenEnding(process: Process, { manifest }: Capture): string {
  const where = `at step ${process.steps}${onRank(process)}`;
  if (process.status)
    return `The script exited with status ${process.status} ${where}, which the command did not pass on.`;
  const orCut = manifest.lines ? '' : ', or this copy of its log is cut short';
  return `${process.isFirst === undefined && manifest.lines ? "A worker's" : "The script's"} record stops ${where}, with no exit: it was killed, crashed or is still running${orCut}.`;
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
