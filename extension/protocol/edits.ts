/** The changes to a script that causes know to be safe. docs/quick-fixes.md has each in full. */
import type { KernelOptions } from '../model/tiles/types';

type Plain<Kind> = Kind extends string ? { kind: Kind } : never;

export type Change =
  | Plain<
      | 'allow-math'
      | 'causal-lower-right'
      | 'clear-nan-from-mask'
      | 'contiguous-gradient'
      | 'drop-finite-fill'
      | 'dropout-in-training'
      | 'interleave-mask'
      | 'keep-masked-scores'
      | 'keep-summed-axis'
      | 'nest-a-list'
      | 'run-on-math'
      | 'slice-items'
      | 'softmax-over-keys'
      | 'switch-batch-first'
      | 'use-softmax'
    >
  /** A float mask of 0 and 1, of which `visible` marks the keys to attend to. */
  | { kind: 'boolean-mask'; visible: 0 | 1 }
  /** By role, as in `q`. */
  | { kind: 'contiguous-inputs'; tensors: string[] }
  /** With no `fill`, it is one that float16 cannot hold. */
  | { kind: 'fill-with-minimum'; fill?: number }
  /** Without `isBoolean`, it may have been made from a boolean by a layer. */
  | { kind: 'invert-mask'; of: 'call' | 'fill'; isBoolean: boolean }
  /** The whole of `kernel_options`. */
  | { kind: 'kernel-options'; options: KernelOptions }
  /** `kernel` is the name of the Triton function. */
  | { kind: 'num-stages'; kernel: string; stages: number }
  /** The name of the write, as in `add`. */
  | { kind: 'out-of-place'; operation: string }
  | { kind: 'pad-bias'; isPermuted: boolean };

/** `at` is the line to start from, with its text as the run saw it. It may not be the finding's. */
export type Edit = Change & { at: { file: string; line: number; text: string } };
