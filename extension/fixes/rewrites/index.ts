import type { Change } from '../../protocol/edits';
import { allowMath, runOnMath } from './backends';
import {
  booleanMask,
  causalLowerRight,
  dropFiniteFill,
  interleaveMask,
  invertMask,
  padBias,
} from './call-masks';
import { dropoutInTraining } from './dropout';
import { clearNanFromMask, fillWithMinimum, keepMaskedScores } from './fills';
import { kernelOptions } from './flex';
import { outOfPlace } from './in-place';
import { contiguousGradient, contiguousInputs, numStages } from './kernels';
import { switchBatchFirst } from './layers';
import { nestAList, sliceItems } from './nested';
import type { Rewrite } from './rewrite';
import { keepSummedAxis, softmaxOverKeys, useSoftmax } from './softmax';

export const REWRITES: { [Kind in Change['kind']]: Rewrite<Kind> } = {
  'allow-math': allowMath,
  'boolean-mask': booleanMask,
  'causal-lower-right': causalLowerRight,
  'clear-nan-from-mask': clearNanFromMask,
  'contiguous-gradient': contiguousGradient,
  'contiguous-inputs': contiguousInputs,
  'drop-finite-fill': dropFiniteFill,
  'dropout-in-training': dropoutInTraining,
  'fill-with-minimum': fillWithMinimum,
  'interleave-mask': interleaveMask,
  'invert-mask': invertMask,
  'keep-masked-scores': keepMaskedScores,
  'keep-summed-axis': keepSummedAxis,
  'kernel-options': kernelOptions,
  'nest-a-list': nestAList,
  'num-stages': numStages,
  'out-of-place': outOfPlace,
  'pad-bias': padBias,
  'run-on-math': runOnMath,
  'slice-items': sliceItems,
  'softmax-over-keys': softmaxOverKeys,
  'switch-batch-first': switchBatchFirst,
  'use-softmax': useSoftmax,
};

/**
 * These edits toggle something, so they would undo a fix that the user has since made elsewhere.
 */
export const NEED_UNCHANGED_CODE: Change['kind'][] = [
  'boolean-mask',
  'drop-finite-fill',
  'interleave-mask',
  'invert-mask',
  'switch-batch-first',
];
