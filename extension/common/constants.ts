/** Values that two processes must agree on. */
import type { CompileChoice } from '../protocol/check-request';

/** The engine's descriptor for text that the user should see, and the script's stderr. */
export const SCRIPT_STDERR = 3;

export const COMPILE_CHOICES: readonly CompileChoice[] = ['eager', 'keep', 'compare'];

export const NOT_MODELLED = -1;

export const SCRIPT_FILE = 'reproduce.py';

export const TENSOR_FILE = 'tensors.safetensors';

export const DEFAULT_SWEEP_SECONDS = 60;
export const LONGEST_SWEEP_SECONDS = 3600;

/** How far `compare` runs a script that trains. */
export const COMPARED_STEPS = 3;
