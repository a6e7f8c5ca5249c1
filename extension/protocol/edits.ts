/** The edits that a finding can offer as a quick fix. */
import type { KernelOptions } from '../model/tiles/types';

type Plain<Kind> = Kind extends string ? { kind: Kind } : never;

export type Change =
  | Plain<
      | 'allow-math'
      | 'causal-diagonal'
      | 'causal-lower-right'
      | 'causal-padding'
      | 'clear-nan-from-mask'
      | 'contiguous-gradient'
      | 'drop-detach'
      | 'drop-finite-fill'
      | 'dropout-in-training'
      | 'float32-positions'
      | 'interleave-mask'
      | 'keep-masked-scores'
      | 'keep-summed-axis'
      | 'make-causal'
      | 'nest-a-list'
      | 'non-reentrant-checkpoint'
      | 'run-on-math'
      | 'slice-items'
      | 'softmax-over-keys'
      | 'switch-batch-first'
      | 'transpose-not-view'
      | 'use-softmax'
    >
  /** A float mask of 0 and 1, of which `visible` marks the keys to attend to. */
  | { kind: 'boolean-mask'; visible: 0 | 1 }
  /** `tensors` holds roles, such as `q`. */
  | { kind: 'contiguous-inputs'; tensors: string[] }
  /** With `disablesCache`, the model is also given use_cache=False. */
  | { kind: 'drop-attention-mask'; disablesCache: boolean }
  /** Without `fill`, the value to replace is one that overflows float16. */
  | { kind: 'fill-with-minimum'; fill?: number }
  /** `isBoolean` is false for a float mask, which a layer may have made from a boolean one. */
  | { kind: 'invert-mask'; of: 'call' | 'fill'; isBoolean: boolean }
  /** The whole of `kernel_options`. */
  | { kind: 'kernel-options'; options: KernelOptions }
  /** `kernel` is the name of the Triton function. */
  | { kind: 'num-stages'; kernel: string; stages: number }
  /** The name of the write, as in `add`. */
  | { kind: 'out-of-place'; operation: string }
  | { kind: 'pad-bias'; isPermuted: boolean }
  /** `input` is the parameter that takes the token ids. */
  | { kind: 'pass-attention-mask'; input: string; paddingId: number };

/** `at` is the line to start from, with its text as the run saw it. It may not be the finding's. */
export type Edit = Change & { at: { file: string; line: number; text: string } };
