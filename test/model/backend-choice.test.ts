import { expect, test } from 'vitest';
import { chooseBackend } from '../../extension/model/backend-choice';
import type { CallForm } from '../../extension/model/backends/types';
import { findGpu } from '../../extension/model/gpus';

interface Change extends Partial<Omit<CallForm, 'tensors'>> {
  dtype?: string;
  dim?: number;
  keys?: number;
  keyHeads?: number;
  lastStride?: number;
  hasMask?: boolean;
  torch?: string;
}

function choiceOn(
  gpu: string,
  {
    dtype = 'float16',
    dim = 64,
    keys = 10,
    keyHeads = 4,
    lastStride = 1,
    hasMask,
    ...rest
  }: Change,
) {
  const tensor = (...shape: number[]) => ({
    dtype,
    shape,
    strides: [0, 0, 0, lastStride],
    storageOffset: 0,
  });
  const [q, k] = [tensor(2, 4, 10, dim), tensor(2, keyHeads, keys, dim)];
  const tensors = { q, k, v: k, mask: hasMask ? tensor(1, 1, 10, keys) : undefined };
  const choice = chooseBackend(
    { tensors, causal: false, learned: ['q', 'k', 'v'], dropout: 0, ...rest },
    findGpu(gpu)!,
    rest.torch,
  );
  return 'backend' in choice ? choice.backend : 'unknown';
}

test.each<[string, Change, string]>([
  ['a100', {}, 'flash'],
  ['a100', { dim: 59, keyHeads: 2, grouped: true }, 'flash'],
  ['a100', { keyHeads: 1, torch: '2.10.0' }, 'math'],
  ['a100', { dtype: 'float32', keyHeads: 2, grouped: true, torch: '2.14.1+cpu' }, 'efficient'],
  ['a100', { dtype: 'float32' }, 'efficient'],
  ['a100', { hasMask: true }, 'efficient'],
  ['a100', { causal: true, keys: 20 }, 'efficient'],
  ['a100', { dim: 512 }, 'efficient'],
  ['a100', { enabled: ['efficient', 'math'] }, 'efficient'],
  ['rtx4090', { dim: 208 }, 'efficient'],
  ['t4', {}, 'efficient'],
  ['t4', { dtype: 'bfloat16' }, 'math'],
  ['a100', { dtype: 'float32', dim: 59 }, 'math'],
  ['a100', { dtype: 'float64' }, 'math'],
  ['a100', { lastStride: 2 }, 'math'],
  ['a100', { dtype: 'float32', keyHeads: 2, grouped: true, torch: '2.9.0' }, 'math'],
  ['a100', { enabled: ['cudnn'] }, 'unknown'],
  ['mi250x', {}, 'unknown'],
])('on %s, %j picks %s', (gpu, change, backend) => {
  expect(choiceOn(gpu, change)).toBe(backend);
});

test('a GPU is found as people type it', () => {
  const typed = ['RTX 3090', 'rtx3090', 'NVIDIA RTX-3090', 'sm_86', 'SM86', 'a1000'];
  expect(typed.map((name) => findGpu(name)?.capability)).toEqual([86, 86, 86, 86, 86, undefined]);
});
