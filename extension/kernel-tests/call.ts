/** An input and its results as a captured call, which the comparison and the pictures read. */
import type { Call, Process } from '../capture/capture';
import { SDPA_TRAITS } from '../capture/traits';
import {
  type InputTensor,
  type KernelInput,
  orderOf,
  shapeIn,
  usualShape,
  usualStrides,
} from '../model/kernel-input';
import { contiguousStrides } from '../model/strides';
import { formOf, type Kernel, scaleOf } from './kernel';
import type { Reply, StoredRole } from './worker';

const SHAPED_LIKE: Partial<Record<StoredRole, InputTensor>> = {
  q: 'q',
  k: 'k',
  v: 'v',
  gradOut: 'gradOut',
  out: 'gradOut',
  dq: 'q',
  dk: 'k',
  dv: 'v',
};

export function expectedShape(kernel: Kernel, input: KernelInput, tensor: InputTensor): number[] {
  return shapeIn(orderOf(kernel, tensor), usualShape(input, tensor));
}

/** Undefined where there is no output of the right shape. */
export function callOf(kernel: Kernel, input: KernelInput, reply: Reply, id = 0): Call | undefined {
  const { out, mask } = reply.tensors;
  if (out?.shape.join() !== expectedShape(kernel, input, 'gradOut').join()) return undefined;
  const { causal, ...variant } = formOf(kernel, input);
  const { device } = kernel.subject;
  const [tensors, stored]: [Partial<Call['tensors']>, Call['stored']] = [{}, {}];
  for (const role of Object.keys(reply.tensors) as StoredRole[]) {
    const [entry, like] = [reply.tensors[role], SHAPED_LIKE[role]];
    if (!entry || (role === 'gradOut' && !reply.tensors.dq)) continue;
    const shape = like ? usualShape(input, like) : (mask?.shape ?? []);
    const strides = like ? usualStrides(orderOf(kernel, like), shape) : contiguousStrides(shape);
    tensors[role] = { dtype: entry.dtype, shape, strides, storageOffset: 0 };
    stored[role] = { path: reply.file, key: entry.key, start: entry.start };
  }
  // On CUDA, Triton multiplies float32 as TensorFloat-32, which has float16's digits.
  const innerDtype = kernel.innerDtype ?? (device === 'cuda' ? 'float16' : undefined);
  return {
    id,
    step: 0,
    time: 0,
    site: { id: 0, name: kernel.subject.callee },
    process: {} as Process,
    traits: { ...SDPA_TRAITS, title: 'the kernel', library: undefined, usesSdpaBackends: false },
    isKernelTest: true,
    device,
    reducedMatmul: false,
    grouped: true,
    scale: scaleOf(kernel, input),
    causal,
    dropout: 0,
    variant,
    declared: { innerDtype, takesTensors: false, integers: [] },
    tensors: tensors as Call['tensors'],
    stored,
  };
}
