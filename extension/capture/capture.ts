/** A capture in memory: everything but the tensors' values, which `TensorSource` reads on demand. */
import type { HeadReading } from '../model/head-health';
import type { Floats } from '../model/matrix';
import type { VariantOptions } from '../model/variant';
import type { Experiment } from './experiment-schema';
import type { Operation, Traced } from './operation-schema';
import type { Comparison, Flight, History, Redirection } from './run-schema';
import type {
  EventOf,
  Manifest,
  Origin,
  Role,
  ScriptException,
  SourceLine,
  TensorFacts,
} from './schema';
import type { Traits } from './traits';

export class CaptureError extends Error {}

export interface Site {
  id: number;
  rank?: number;
  /** The test that made its calls. */
  test?: string;
  /** The name of the function or kernel that it calls. */
  name: string;
  module?: string;
  location?: SourceLine;
  /** The step of its latest unreadable call. */
  step?: number;
  unreadable?: EventOf<'unreadable'>['reason'];
  unreadArguments?: string;
  /** What `watch` noted of the calls that it did not log one by one. */
  watched?: Omit<History['sites'][number], 'site'>;
}

export interface StoredTensor {
  path: string;
  key: string;
  /** The storage element that the entry begins with. */
  start: number;
}

/** Forms of attention that scaled_dot_product_attention has no argument for. */
export interface Variant extends VariantOptions {
  packing?: { queryOffsets: number[]; keyOffsets: number[] };
  /** By sample and head, or by head alone. */
  alibiSlopes?: number[];
  /** A boolean for each square of `size` queries and keys. */
  blocks?: { size: number; facts: TensorFacts; stored: StoredTensor };
}

export interface Call extends Pick<
  EventOf<'call'>,
  | 'id'
  | 'step'
  | 'device'
  | 'scale'
  | 'causal'
  | 'dropout'
  | 'grouped'
  | 'enabled'
  | 'learned'
  | 'deterministic'
  | 'biasClass'
  | 'reducedMatmul'
  | 'scores'
  | 'evaluating'
  | 'written'
  | 'declared'
  | 'flex'
  | 'cut'
  | 'inCompiledCode'
> {
  traits: Traits;
  site: Site;
  process: Process;
  /** A later backward through a retained graph, or a cut of a logged call, listed as a call of its own. */
  isRepeat?: boolean;
  /** It has no results, but its arguments are a paused program's own. */
  isAsCalled?: boolean;
  /** The probe made it, to trace the step that ended a watch. */
  isRerun?: boolean;
  /** An input of `attnscope test`, whose output is as much in question as its gradients. */
  isKernelTest?: boolean;
  /** Orders the events of one step. */
  time: number;
  tensors: Record<'q' | 'k' | 'v', TensorFacts> & { [R in Role]?: TensorFacts };
  stored: Partial<Record<Role, StoredTensor>>;
  variant?: Variant;
  /** The call changes the scores in a way that was not recorded. */
  isOpaque?: boolean;
  hasMeasuredScale?: boolean;
  layout?: CallLayout;
  provenance?: EventOf<'provenance'>;
  /** With `--tokens`: texts by sample and position. */
  tokens?: Partial<Record<'queries' | 'keys', string[][]>>;
  traced?: Traced;
  slopes?: EventOf<'slopes'>['roles'];
  overBudget?: boolean;
  /** Only a part of this call was kept, and that part is listed as another call. */
  hasCut?: boolean;
  backend?: string;
  backward?: Pick<
    EventOf<'backward'>,
    'step' | 'lossScale' | 'maskedRowsIn' | 'overwritten' | 'hasOtherGradients'
  > & {
    time: number;
  };
  raised?: EventOf<'raise'>;
  origin?: Origin;
}

/** `call` is undefined if a kernel raised or was unreadable before its axes were known. */
export interface CallLayout extends Omit<EventOf<'layout'>, 'site' | 'call'> {
  site: Site;
  call: Call | undefined;
  process: Process;
  time: number;
}

/** An exception that concerns attention. */
export interface Failure extends Omit<EventOf<'failure'>, 'site' | 'call'> {
  site: Site;
  call: Call | undefined;
}

/** A process, or one test that a process ran. */
export interface Process {
  test?: string;
  /** A test started it, and may expect it to fail. */
  isStartedByTest?: boolean;
  python?: string;
  pythonVersion?: string;
  torch?: EventOf<'torch'>;
  environment?: Omit<EventOf<'environment'>, 'event'>;
  steps: number;
  skippedSteps: number;
  isWatched?: boolean;
  /** When a weight was first seen to hold NaN or Inf. */
  spoiled?: EventOf<'spoiled'>;
  replacements?: EventOf<'replacement'>[];
  /** The step that ended a watch was run once more, to trace it. */
  isRetraced?: boolean;
  /** This is the process that the user started. */
  isFirst?: boolean;
  rank?: number;
  worldSize?: number;
  /** What `--cpu` changed. */
  redirections: Redirection[];
  /** Whether what it gave to torch.compile ran compiled, or as eager stand-ins. */
  compiledAs?: 'compiled' | 'stand-ins';
  comparisons: Comparison[];
  experiments: Experiment[];
  /** Of the first forward passes, by id. A process shares them with its tests. */
  operations: Map<number, Operation>;
  /** How the latest model or function was handed to Inductor. */
  compilation?: EventOf<'compiled'>['inductor'];
  kernels: EventOf<'triton'>[];
  stoppedFor?: EventOf<'stop'>['reason'];
  /** False after a kill or a segfault, and while it runs. */
  hasEnded: boolean;
  /** Whether it logs its own end. A daemon does not, since its parent kills it. */
  recordsEnd?: boolean;
  pid?: number;
  /** The processes that it sent a signal to end. */
  terminated: number[];
  /** The status that it asked to exit with, if that was seen and is not 0. */
  status?: number;
  /** What it gave as the reason for that status. */
  exitReason?: string;
  /** Private names that its PyTorch lacks. */
  missing: EventOf<'missing'>[];
  /** The step at which its calls were last counted, if more steps followed. */
  callsCountedTo?: number;
  /** The call that it had entered and not left. */
  inFlight?: { site: Site; step: number; phase: NonNullable<Flight['phase']> };
  /** Why its log stops early. */
  lost?: string;
  /** The step at which other ranks' gradients brought it NaN or Inf. */
  receivedAt?: number;
  /** Steps with NaN or Inf that left the weights unharmed, so that `watch` went on. */
  survivedSteps: Set<number>;
  exception?: ScriptException;
  failures: Failure[];
  probeErrors: string[];
  /** Where NaN or Inf in a weight's gradient came from, when no grad_output had any. */
  weightOrigins: Origin[];
  lastTakenStep?: number;
  /** Steps in which the script itself threw away gradients that overflowed float16. */
  discardedOverflows: Set<number>;
  /** The first exception raised in backward, even if the script caught it. */
  backwardException?: ScriptException;
}

/** The failure that ended the process. Failures that the script caught are ignored. */
export function fatalFailureOf({ failures, exception }: Process): Failure | undefined {
  return failures.findLast((each) => each.exception.message === exception?.message);
}

/** `times` runs of `count` storage elements, which start at element `first` and lie `stride` apart. */
export interface Runs {
  first: number;
  count: number;
  times: number;
  stride: number;
}

export interface TensorSource {
  /** The runs, end to end. A boolean is 0 or 1. */
  read(stored: StoredTensor, dtype: TensorFacts['dtype'], runs: Runs): Floats;
}

export interface HeadLog {
  /** The log's own id of each site. */
  ids: Map<Site, number>;
  /** By that id, as the file is now. */
  read: () => Map<number, HeadReading[]>;
}

export interface Capture {
  path: string;
  manifest: Manifest;
  processes: Process[];
  /** Logs that have fewer lines than when the run ended, or are gone. */
  shortLogs?: string[];
  sites: Site[];
  calls: Call[];
  layouts: CallLayout[];
  source: TensorSource;
  /** One for each process that measured its heads. */
  headLogs?: HeadLog[];
}
