/** PyTorch's memory-efficient backend, on NVIDIA GPUs. */
import * as features from '../checks/features';
import * as layout from '../checks/layout';
import * as limits from '../checks/limits';
import * as shapes from '../checks/shapes';
import type { TensorLayout } from '../../strides';
import { all, type Check, foundIn, type Kernel, type Row } from '../rule';
import { isDense, isRagged, type Subject } from '../subject';
import * as kernel from './efficient-kernel';
import * as torch from './torch-shared';

const noStridedTraining: Check = ({ call: { ragged } }) =>
  ragged?.layout === 'strided' && {
    reason: 'it does not train on strided nested tensors',
    change: 'Build them with layout=torch.jagged.',
    edit: { kind: 'set', fields: { ragged: { ...ragged, layout: 'jagged' } } },
  };

export const maskSpansKeys: Check = ({ mask, k }) =>
  mask?.shape.at(-1) === 1 &&
  k.length > 1 && {
    reason: `the mask has one column for ${k.length} keys`,
    change: 'Give the mask a column for each key, with expand() and then contiguous().',
    edit: { kind: 'into-mask' },
  };

const nestedTraining: Row = { id: 'nested-training', check: noStridedTraining, inTraining: true };
const biasStrides = layout.biasStridesAligned(() => 8);
const biasDtype = features.maskDtypeAmong(({ q }) => ['bool', q.dtype]);
const inputStarts = layout.inputsAligned(({ storageOffset }) => [storageOffset]);
const inputRows = layout.inputsAligned(layout.rowStarts);
const gridBatch = limits.gridHolds('batch');

/** A boolean mask is turned into a new bias, whatever its layout. */
const hasBias = ({ mask }: Subject): boolean => mask?.dtype !== 'bool';
const keepsBias = (subject: Subject): boolean => hasBias(subject) && !biasStrides(subject);
const isExpanded = (tensor: TensorLayout): boolean =>
  tensor.shape.some((size, axis) => size > 1 && tensor.strides[axis] === 0);
const hasExpandedInput = ({ q, k, v }: Subject): boolean => [q, k, v].some(isExpanded);
const cannotBeCut = ({ call, learned }: Subject): boolean =>
  call.dropout > 0 || learned.includes('mask');
/** These go straight to the kernel, past the code that cuts a large batch into several launches. */
const isDirect = (subject: Subject): boolean => torch.isLowerRight(subject) || isRagged(subject);

export const EFFICIENT: Kernel = {
  id: 'efficient',
  library: 'torch',
  name: 'PyTorch efficient',
  checked: torch.TORCH_CHECKED,
  rules: [
    ...torch.ANY_FUSED,
    ...torch.NESTED,
    ...foundIn(torch.CUDA_CHECKS, [
      { id: 'capability', check: shapes.capabilityUpTo(90), before: '2.7' },
      { id: 'dtype', check: shapes.dtypeAmong(['float32', ...shapes.HALVES]) },
      { id: 'dtype', check: shapes.bfloat16NeedsAmpere },
      { id: 'head-dim-multiple', check: shapes.headDimMultiple(layout.gemmAlignment) },
      { id: 'batch-size', check: shapes.oneBatchSize },
      { id: 'heads', check: torch.equalHeads, when: isDense, before: '2.14' },
      { id: 'heads', check: torch.groupedOrSingleHeads, when: isDense, since: '2.14' },
      { id: 'last-stride', check: layout.unitLastStride() },
      { id: 'mask-stride', check: layout.maskLastStride() },
      { id: 'causal-corner', check: features.diagonalFrom('top-left'), when: isRagged },
      { ...nestedTraining, before: '2.13' },
      { ...nestedTraining, effect: 'fails', since: '2.13', before: '2.14' },
      { ...nestedTraining, since: '2.14' },
      ...all({ when: kernel.isAlignedOnly }, [
        { id: 'alignment', check: inputStarts, since: '2.13', before: '2.16' },
        { id: 'alignment', check: inputRows, since: '2.16' },
      ]),
    ]),
    ...foundIn(torch.ENTRY, [
      { id: 'bias-alignment', check: biasStrides, effect: 'copies', when: hasBias },
      { id: 'bias-only', check: kernel.learnsMoreThanBias, effect: 'fails', before: '2.14' },
    ]),
    ...foundIn(kernel.LAUNCH, [
      { id: 'bias-dtype', check: biasDtype, effect: 'fails' },
      { id: 'mask-width', check: maskSpansKeys, effect: 'fails' },
      { id: 'bias-start', check: kernel.biasStart, effect: 'unknown', when: keepsBias },
      { id: 'grid-batch', check: gridBatch, effect: 'fails', before: '2.8' },
      ...all({ effect: 'fails', since: '2.8', before: '2.15' }, [
        { id: 'grid-batch', check: gridBatch, when: isDirect },
        { id: 'grid-batch', check: gridBatch, when: cannotBeCut },
        {
          id: 'grid-batch',
          check: gridBatch,
          when: hasExpandedInput,
          inTraining: true,
          before: '2.13',
        },
      ]),
      { id: 'stride-index', check: limits.headStrideFits, effect: 'fails', when: isDense },
      { id: 'grid-heads', check: limits.gridHolds('heads'), effect: 'fails', before: '2.15' },
    ]),
    ...kernel.EFFICIENT_KERNEL,
    ...foundIn(kernel.KERNEL, [
      ...all({ effect: 'fails', since: '2.8' }, kernel.WRAPPING),
      // Earlier releases ship no header of the kernel to read.
      ...kernel.WRAPPING.map((row): Row => ({ ...row, effect: 'unknown', before: '2.8' })),
    ]),
  ],
};
