import type { Backend } from '../model/backend-choice';
import type { Gpu } from '../model/gpus';
import type { TensorFileOptions } from '../model/variant';
import type { ComparedRuns, ComparisonRequest, StoredRun } from './comparison';
import type { Overview } from './heatmap';
import type { KernelTestRequest } from './kernel-tests';
import type { BackendReport, BackendsRequest } from './layouts';
import type { Pictures } from './pictures';
import type { EngineInfo, Finding, Place, Problem, Report } from './report';
import type { Reproducer, ReproducerRequest } from './reproducer';

/** What to predict for: the backend that a GPU would pick, or one by name. */
export interface PredictionTarget {
  gpu?: Gpu;
  backend?: Backend;
}

/** A safetensors file, with the call's options. */
export interface TensorFile extends TensorFileOptions {
  file: string;
}

export interface ReplayRequest extends TensorFile, PredictionTarget {
  save?: string;
  maskGradient?: boolean;
}

export type Source = { capture: string } | { sweep: string } | TensorFile;

/** What runs in place of code under torch.compile: stand-ins, the code itself, or both. */
export type CompileChoice = 'eager' | 'keep' | 'compare';

export interface CheckRequest extends PredictionTarget {
  /** A script with its interpreter, or a whole command. */
  target: { python: string; script: string; args: string[] } | { command: string[] };
  cwd: string;
  /** Added to the engine's own. Null takes a variable away. */
  env?: Record<string, string | null>;
  steps?: number;
  /** Cheap enough for a whole run, with `live` messages on the way. */
  watch?: boolean;
  /** Run a CUDA script on the CPU. */
  cpu?: boolean;
  compile?: CompileChoice;
  /** Megabytes of tensors that each process may keep. */
  budget?: number;
  /** Let a checked script change files, as a watched one does. */
  write?: boolean;
  /** Also record the model's raw inputs. */
  tokens?: boolean;
  /** For a trial: by a source file's path, the text to run in its place. Writes are set aside. */
  copies?: Record<string, string>;
  /** The capture's own folder, or a store in which only the newest captures stay. */
  destination: { folder: string } | { store: string };
}

/** A signal for a watched script, or `console` where Windows has given it Ctrl+C already. */
export type Interruption = 'SIGINT' | 'SIGTERM' | 'console';

/** A file of the user's own code, as the script loaded it. */
export interface LoadedSource {
  file: string;
  sha256: string;
}

export interface Diagnosis {
  report: Report;
  overview: Overview;
  /** Where the panel's pictures come from. */
  source?: Source;
  /** For an opened capture: the source lines that have changed since the run. */
  edited?: Place[];
  loaded?: LoadedSource[];
  /** For a trial: the files whose copies the script loaded. */
  copiesLoaded?: string[];
}

export interface DoctorCheck {
  name: string;
  status: 'ok' | 'warning' | 'failed';
  detail: string;
  nextStep?: string;
}

export interface DoctorReport {
  engine: EngineInfo;
  checks: DoctorCheck[];
}

type PictureMethods = {
  [P in keyof Pictures]: {
    params: Pictures[P]['request'] &
      (P extends 'workgroups' | 'difference' ? object : { source: Source });
    result: Pictures[P]['picture'];
  };
};

export interface EngineMethods extends PictureMethods {
  check: { params: CheckRequest; result: Diagnosis };
  /** Stops the script. Once it has ended, `check` answers with what it has. */
  halt: { params: { how: Interruption | 'kill' }; result: null };
  /** `roots` are the folders in which to find a capture's sources again. */
  report: { params: PredictionTarget & { capture: string; roots: string[] }; result: Diagnosis };
  replay: { params: ReplayRequest; result: Diagnosis };
  test: { params: KernelTestRequest; result: Diagnosis };
  /** Writes a sweep's findings as a pytest file. It must be new, unless it `replaces` one. */
  saveTest: {
    params: { sweep: string; findings: Finding[]; out: string; replaces?: boolean };
    result: null;
  };
  compare: { params: ComparisonRequest; result: ComparedRuns };
  /** Fails where `reproduce` would, and writes nothing. */
  reproducible: { params: ReproducerRequest; result: Pick<Reproducer, 'code'> };
  /** `out` is a new or empty folder. */
  reproduce: { params: ReproducerRequest & { out: string }; result: Reproducer };
  /** The captures in a store, the newest first. */
  stored: { params: { store: string }; result: StoredRun[] };
  backends: { params: BackendsRequest; result: BackendReport };
  doctor: { params: { python: string | undefined }; result: DoctorReport };
}

export type Method = keyof EngineMethods;

export type ToEngine = {
  [M in Method]: { id: number; method: M; params: EngineMethods[M]['params'] };
}[Method];

export type Progress =
  | { phase: 'running'; steps: number; calls: number }
  | { phase: 'replaying'; done: number; total: number }
  | { phase: 'sweeping'; inputs: number; failed: number; share: number };

/** Updates from a running watch. */
export type Live =
  | { type: 'interim'; diagnosis: Diagnosis }
  | { type: 'history'; steps: number; history: Overview['history'] };

export type FromEngine =
  | Live
  | { type: 'result'; id: number; result: EngineMethods[Method]['result'] }
  | { type: 'problem'; id: number; problem: Problem }
  | { type: 'progress'; progress: Progress }
  | {
      type: 'script-started';
      pid: number;
      capture: string;
      hasRealWrites: boolean;
      isSweep?: boolean;
    }
  /** A watched script was asked to stop. `isOverdue` means that it is taking long to do so. */
  | { type: 'script-stopping'; isOverdue: boolean }
  | { type: 'script-ended' };
