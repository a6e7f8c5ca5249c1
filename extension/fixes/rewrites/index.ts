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
import { causalDiagonal, causalPadding, makeCausal } from './causal';
import { dropoutInTraining } from './dropout';
import { clearNanFromMask, fillWithMinimum, keepMaskedScores } from './fills';
import { kernelOptions } from './flex';
import { dropDetach, nonReentrantCheckpoint } from './gradient-flow';
import { outOfPlace } from './in-place';
import { contiguousGradient, contiguousInputs, numStages } from './kernels';
import { switchBatchFirst } from './layers';
import { dropAttentionMask, passAttentionMask } from './model-call';
import { nestAList, sliceItems } from './nested';
import { float32Positions } from './positions';
import type { Rewrite } from './rewrite';
import { keepSummedAxis, softmaxOverKeys, useSoftmax } from './softmax';
import { transposeNotView } from './swapped-axes';

export const REWRITES: { [Kind in Change['kind']]: Rewrite<Kind> } = {
  'allow-math': allowMath,
  'boolean-mask': booleanMask,
  'causal-diagonal': causalDiagonal,
  'causal-lower-right': causalLowerRight,
  'causal-padding': causalPadding,
  'clear-nan-from-mask': clearNanFromMask,
  'contiguous-gradient': contiguousGradient,
  'contiguous-inputs': contiguousInputs,
  'drop-attention-mask': dropAttentionMask,
  'drop-detach': dropDetach,
  'drop-finite-fill': dropFiniteFill,
  'dropout-in-training': dropoutInTraining,
  'fill-with-minimum': fillWithMinimum,
  'float32-positions': float32Positions,
  'interleave-mask': interleaveMask,
  'invert-mask': invertMask,
  'keep-masked-scores': keepMaskedScores,
  'keep-summed-axis': keepSummedAxis,
  'kernel-options': kernelOptions,
  'make-causal': makeCausal,
  'nest-a-list': nestAList,
  'non-reentrant-checkpoint': nonReentrantCheckpoint,
  'num-stages': numStages,
  'out-of-place': outOfPlace,
  'pad-bias': padBias,
  'pass-attention-mask': passAttentionMask,
  'run-on-math': runOnMath,
  'slice-items': sliceItems,
  'softmax-over-keys': softmaxOverKeys,
  'switch-batch-first': switchBatchFirst,
  'transpose-not-view': transposeNotView,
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
