import type { Finding, FindingCode } from './report';

export interface ReproducerRequest {
  capture: string;
  /** As `evidence.call` numbers them. By default, that of the first finding that allows it. */
  call?: number;
  /** Those to choose among, where the capture has been diagnosed already. */
  findings?: Finding[];
}

/** Its fields are a contract, like the report's. */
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
  /** Where the script departs from the call. */
  remarks: string[];
}
