/** Which backend scaled_dot_product_attention would pick on a GPU, after PyTorch's sdp_utils.cpp. */
import type { Gpu } from './gpus';
import type { Layout } from './heads';

export const BACKENDS = ['math', 'cpu-flash', 'flash', 'efficient'] as const;
export type Backend = (typeof BACKENDS)[number];

export const BACKEND_NAMES: Record<Backend, string> = {
  math: 'the math backend',
  'cpu-flash': 'CPU flash attention',
  flash: 'the flash backend',
  efficient: 'the efficient backend',
};

export interface AttentionCall {
  tensors: Record<'q' | 'k' | 'v', Layout & { dtype: string }> & { mask?: Layout | undefined };
  causal: boolean;
  dropout: number;
  /** enable_gqa. Without it, only math lets heads share keys. */
  grouped?: boolean | undefined;
  /** What sdpa_kernel left switched on. Absent means everything. */
  enabled?: string[] | undefined;
}

export type Choice = { backend: Backend } | { unknown: string };

/** With no `torch` version, the newest rules apply. */
export function chooseBackend(
  call: AttentionCall,
  { capability, name }: Gpu,
  torch?: string,
): Choice {
  if (capability === undefined) return { unknown: `the kernels of ${name} are not modelled` };
  const { q, k } = call.tensors;
  const isOn = (backend: string): boolean => call.enabled?.includes(backend) ?? true;
  if (isOn('flash') && suitsFused(call) && suitsFlash(call, capability))
    return { backend: 'flash' };
  if (isOn('efficient') && suitsFused(call) && suitsEfficient(call, capability)) {
    const takesGroups = !torch || torch.localeCompare('2.14', 'en', { numeric: true }) >= 0;
    return takesGroups || q.shape[1] === k.shape[1]
      ? { backend: 'efficient' }
      : {
          unknown: `whether PyTorch ${torch}'s efficient backend takes grouped heads is not known`,
        };
  }
  return isOn('math')
    ? { backend: 'math' }
    : { unknown: 'no modelled backend would take the call' };
}

/** Recent releases try cuDNN first on these cards, and its kernels are closed. */
export function mayPreferCudnn(
  { tensors, enabled }: AttentionCall,
  { capability = 0 }: Gpu,
): boolean {
  const isHalf = ['float16', 'bfloat16'].includes(tensors.q.dtype);
  return isHalf && capability >= 90 && capability < 110 && (enabled?.includes('cudnn') ?? true);
}

function suitsFused({ tensors: { q, k, v, mask }, grouped }: AttentionCall): boolean {
  const isDense = ({ shape, strides }: Layout): boolean =>
    strides.at(-1) === 1 || shape.at(-1) === 1;
  return (
    [q, k, v].every(
      (tensor) => tensor.shape.length === 4 && tensor.shape[0] === q.shape[0] && isDense(tensor),
    ) &&
    (grouped === true || [k, v].every(({ shape }) => shape[1] === q.shape[1])) &&
    (!mask || isDense(mask))
  );
}

function suitsFlash(
  { tensors: { q, k, v, mask }, causal, dropout }: AttentionCall,
  capability: number,
): boolean {
  const dim = q.shape[3];
  const hasLittleSharedMemory = [86, 89, 120].includes(capability);
  return (
    capability >= 80 &&
    ['float16', 'bfloat16'].includes(q.dtype) &&
    !mask &&
    dim === v.shape[3] &&
    dim <= 256 &&
    (!causal || q.shape[2] === k.shape[2]) &&
    !(hasLittleSharedMemory && dim > 192 && (dim <= 224 || dropout > 0))
  );
}

function suitsEfficient({ tensors: { q, v } }: AttentionCall, capability: number): boolean {
  const alignments: Partial<Record<string, number>> = {
    float32: capability >= 80 ? 4 : 1,
    float16: 8,
    bfloat16: capability >= 80 ? 8 : undefined,
  };
  const alignment = alignments[q.dtype];
  return alignment !== undefined && q.shape[3] % alignment === 0 && v.shape[3] % alignment === 0;
}
