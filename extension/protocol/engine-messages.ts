import type { TensorFileOptions } from '../model/variant';
import type { CheckRequest, PredictionTarget } from './check-request';
import type { ComparedRuns, ComparisonRequest, StoredRun } from './comparison';
import type { Overview } from './heatmap';
import type { KernelTestRequest } from './kernel-tests';
import type { BackendReport, BackendsRequest } from './layouts';
import type { Pictures } from './pictures';
import type { EngineInfo, Finding, Place, Problem, Report } from './report';
import type { Reproducer, ReproducerRequest } from './reproducer';

/** A safetensors file, with the call's options. */
export interface TensorFile extends TensorFileOptions {
  file: string;
}

export interface ReplayRequest extends TensorFile, PredictionTarget {
  save?: string;
  maskGradient?: boolean;
  /** For tensors taken from a paused program: its line, and what the report should add. */
  location?: Place & { text: string };
  notes?: string[];
  /** The mask and options are those of that line's call, so their meaning is judged too. */
  isAsCalled?: boolean;
}

export type Source = { capture: string } | { sweep: string } | TensorFile;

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
  /** For an opened capture: the script that it ran, and its file if that was found here. */
  script?: { name: string; file?: string };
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
  /** Deletes a capture in a store. `kept` says why it stays, if it does. */
  delete: { params: { folder: string }; result: { kept?: string } };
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
  /** `counts` has each site's number of calls. */
  | { type: 'history'; steps: number; counts: number[]; history: Overview['history'] };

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
