import type { Finding, FindingCode } from './report';

export interface ReproducerRequest {
  capture: string;
  /** As `evidence.call` numbers them. By default, that of the first finding that allows it. */
  call?: number;
  /** The findings to choose from, if the capture is already diagnosed. */
  findings?: Finding[];
}

/** Printed by `--json`. Its fields are a contract: never rename or remove one. */
export interface Reproducer {
  version: 1;
  script: string;
  tensors: string;
  bytes: number;
  call: number;
  /** Absent where no finding names the call. */
  code?: FindingCode;
  /** The kernel is not PyTorch's, and the script exits with 2 until the user adds its call. */
  needsKernel: boolean;
  /** What the call did in the run. */
  symptom: string;
  /** How the script differs from the original call. */
  remarks: string[];
}
