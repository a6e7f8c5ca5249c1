/** What the Python worker is asked, and what it answers. */
import type { SourceLine, TensorFacts } from '../capture/schema';
import type { ResultName } from '../protocol/kernel-tests';

export type Phase = 'forward' | 'backward';

export interface SignatureParameter {
  name: string;
  isPositional: boolean;
  /** As Python source. Absent where it is required. */
  default?: string;
}

export interface Subject {
  /** The Python expression to call or, with `constructorParameters`, to construct. */
  callee: string;
  method?: string;
  /** `Function.apply` takes no keywords. */
  isPositional: boolean;
  isModule: boolean;
  isTritonKernel: boolean;
  /** Absent where the signature is hidden. */
  parameters?: SignatureParameter[];
  constructorParameters?: SignatureParameter[];
  definition: SourceLine;
  forward?: SourceLine;
  backward?: SourceLine;
  comments: SourceLine[];
  /** The whole numbers among the globals that it needs. */
  constants: Record<string, number>;
  importRoot: string;
  importName: string;
  isSafeToImport: boolean;
  device: string;
  /** It only runs with CUDA's calls redirected to the CPU. */
  isRedirected?: boolean;
}

export interface Raised {
  type: string;
  message: string;
  location?: SourceLine;
  /** A `raise` or `assert` statement threw it, and not an operation that failed. */
  isStatement: boolean;
  missingModule?: string;
}

export interface Variation {
  /** Which memory holds 0 in place of NaN. */
  zeroes?: 'around' | 'empty';
  /** Also find the line that first changes an input, and the tensors that are left unwritten. */
  traces?: boolean;
  /** Use Triton's interpreter, also where there is a GPU. */
  interprets?: boolean;
}

export interface RunRequest extends Variation {
  source: string;
  call: string;
  configuration: number;
  secondsAllowed: number;
}

export interface Access {
  phase: Phase;
  operation: 'load' | 'store';
  /** The name of the kernel's parameter. */
  pointer: string;
  location: SourceLine;
}

export interface TritonFacts {
  isInterpreted: boolean;
  configurations: Record<string, Record<string, unknown>[]>;
  constants: Record<string, number>;
}

export type StoredRole = ResultName | 'q' | 'k' | 'v' | 'gradOut' | 'mask';

export interface Reply {
  file: string;
  seconds: number;
  tensors: Partial<
    Record<StoredRole, { dtype: TensorFacts['dtype']; shape: number[]; key: string; start: number }>
  >;
  raised?: Raised & { phase: Phase };
  /** The process did not answer. `stack` has the kernel's frames, the innermost first. */
  ended?: { how: 'crash' | 'hang'; detail: string; phase: Phase; stack: SourceLine[] };
  outside: Access[];
  /** Inputs whose buffer changed, inside the tensor or only around it. */
  changed: { name: string; isInside: boolean }[];
  origins: Partial<Record<ResultName, { allocated?: SourceLine; stored?: SourceLine }>>;
  unwritten: SourceLine[];
  writtenAt?: SourceLine;
  triton?: TritonFacts;
}

export interface Worker {
  run(request: RunRequest): Promise<Reply>;
}
