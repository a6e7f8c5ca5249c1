/** Which backend with a model of its rounding scaled_dot_product_attention would pick on a GPU. */
import { cudaOrder, isSwitchedOff } from './backends/picking';
import { releaseOf } from './backends/releases';
import { judge } from './backends/rule';
import { TORCH_CHECKED } from './backends/rules/torch-shared';
import { subjectOf } from './backends/subject';
import type { CallForm, KernelId } from './backends/types';
import type { Gpu } from './gpus';

export const BACKENDS = ['math', 'cpu-flash', 'flash', 'efficient'] as const;
export type Backend = (typeof BACKENDS)[number];

export const BACKEND_NAMES: Record<Backend, string> = {
  math: 'the math backend',
  'cpu-flash': 'CPU flash attention',
  flash: 'the flash backend',
  efficient: 'the efficient backend',
};

/** `caveat` is a sentence, given where the rules are those of another release. */
export type Choice = { backend: Backend; caveat?: string } | { unknown: string };

/**
 * Skips cuDNN, whose kernels are closed source. Without a `torch` version, the newest rules apply.
 */
export function chooseBackend(call: CallForm, gpu: Gpu, torch?: string): Choice {
  if (gpu.capability === undefined)
    return { unknown: `the kernels of ${gpu.name} are not modelled` };
  const { number, caveat } = releaseOf('PyTorch', torch, TORCH_CHECKED);
  const backend = acceptingKernels(call, gpu, number).find(isBackend);
  if (!backend) return { unknown: 'no modelled backend would take the call' };
  return { backend, caveat: caveat && `${caveat}, so the backend was chosen as ${number} would.` };
}

export function mayPreferCudnn(call: CallForm, gpu: Gpu, torch?: string): boolean {
  return (
    acceptingKernels(call, gpu, releaseOf('PyTorch', torch, TORCH_CHECKED).number)[0] === 'cudnn'
  );
}

/** In the order in which they are tried. */
function acceptingKernels(form: CallForm, gpu: Gpu, release: string): KernelId[] {
  const subject = subjectOf(form, gpu, form.learned.length > 0 ? 'backward' : 'forward');
  return cudaOrder(subject, release)
    .filter((kernel) => !isSwitchedOff(form, kernel))
    .filter((kernel) => judge(kernel, subject, release).state !== 'refuses')
    .map(({ id }) => id);
}

function isBackend(id: string): id is Backend {
  return BACKENDS.some((backend) => backend === id);
}
