/** How to run a script under the probe. */
import type { Backend } from '../model/backend-choice';
import type { Gpu } from '../model/gpus';

/** What to predict for: the backend that a GPU would pick, or one by name. */
export interface PredictionTarget {
  gpu?: Gpu;
  backend?: Backend;
}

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
  /** For a watch: a folder for each head's health, and how often that is measured. */
  tensorboard?: string;
  healthEvery?: number;
  /** For a trial: by a source file's path, the text to run in its place. Writes are set aside. */
  copies?: Record<string, string>;
  /** For `compare`. `substitutes` is a folder with outputs to use in place of the calls' own. */
  comparison?: { substitutes?: string };
  /** The capture's own folder, or a store in which only the newest captures stay. */
  destination: { folder: string } | { store: string };
}
