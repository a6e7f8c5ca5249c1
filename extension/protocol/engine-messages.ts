import type { HeadPicture, HeadRequest, Overview } from './heatmap';
import { type EngineInfo, type Problem, type Report, uncheckedReport } from './report';

/** The engine's descriptor for text that the user should see, and the script's stderr. */
export const SCRIPT_STDERR = 3;

export interface CheckRequest {
  /** A script with its interpreter, or a whole command. */
  target: { python: string; script: string; args: string[] } | { command: string[] };
  cwd: string;
  steps?: number | undefined;
  /** The capture's own folder, or a store in which only the newest captures stay. */
  destination: { folder: string } | { store: string };
}

export interface Diagnosis {
  report: Report;
  overview: Overview;
}

export function uncheckedDiagnosis(problem: Problem, capture: string | null = null): Diagnosis {
  return { report: uncheckedReport(problem, capture), overview: { calls: [], history: [] } };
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

export interface EngineMethods {
  check: { params: CheckRequest; result: Diagnosis };
  report: { params: { capture: string }; result: Diagnosis };
  head: { params: HeadRequest & { capture: string }; result: HeadPicture };
  doctor: { params: { python: string | undefined }; result: DoctorReport };
}

export type Method = keyof EngineMethods;

export type ToEngine = {
  [M in Method]: { id: number; method: M; params: EngineMethods[M]['params'] };
}[Method];

export type Progress =
  | { phase: 'running'; steps: number; calls: number }
  | { phase: 'replaying'; done: number; total: number };

export type FromEngine =
  | { type: 'result'; id: number; result: EngineMethods[Method]['result'] }
  | { type: 'problem'; id: number; problem: Problem }
  | { type: 'progress'; progress: Progress }
  | { type: 'script-started'; pid: number; capture: string }
  | { type: 'script-ended' };
