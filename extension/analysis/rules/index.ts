/** Every rule. Within a group, a call, a layout or a fault goes to the first rule that reports it. */
import { axisOrder } from './axis-order/mixed-axes';
import { unpairedKeys } from './axis-order/unpaired-keys';
import { biasRefused } from './bias-alignment/refused';
import { biasWouldBeCopied } from './bias-alignment/would-be-copied';
import { cacheMismatch } from './cache-mismatch';
import { causalAlignment } from './causal-alignment';
import { compiledDiffers } from './compiled-differs';
import { detachedKernel } from './detached-kernel';
import { dropoutInEval } from './dropout-in-eval';
import { fileOverflows } from './file-overflows';
import { fillOutOfRange } from './half-overflow/fill';
import { halfOverflow } from './half-overflow/results';
import { refusedAfterWrite } from './inplace-modified/refused';
import { overwrittenUnnoticed } from './inplace-modified/unnoticed';
import { launchLimit } from './launch-limit';
import { leak } from './leak';
import { climbingScores } from './logit-range/climbing';
import { invertedScale } from './logit-range/inverted-scale';
import { logitRange } from './logit-range/large-scores';
import { lostInExp } from './logit-range/lost-in-exp';
import { invertedMask } from './mask-meaning/inverted';
import { leakyMask } from './mask-meaning/leaky';
import { misplacedMask } from './mask-meaning/misplaced';
import { undoneMask } from './mask-meaning/undone';
import { maskedRow } from './masked-row';
import { givenOffsets } from './nested-offsets/given';
import { ignoredSlice } from './nested-offsets/ignored-slice';
import { nestedTensor } from './nested-offsets/nested';
import { noBackend } from './no-backend/refused';
import { wouldBeRefused } from './no-backend/would-be-refused';
import { noDerivative } from './no-derivative/missing';
import { nestedView } from './no-derivative/nested-view';
import { noGradient } from './no-gradient';
import { nonfiniteGrad } from './nonfinite-grad/downstream';
import { nonfiniteElsewhere } from './nonfinite-grad/elsewhere';
import { nonfiniteInput } from './nonfinite-input';
import { positionEncoding } from './position-encoding';
import { predictedRounding } from './predicted-rounding';
import type { Rule } from './rule';
import { flexTiles } from './shared-memory/flex';
import { kernelOverflows } from './shared-memory/own-kernel';
import { kernelWouldOverflow } from './shared-memory/own-kernel-elsewhere';
import { sinkGradient } from './sink-gradient';
import { softmaxAxis } from './softmax-axis';
import { misreadGradient } from './stride-mismatch/gradient';
import { misreadInputs } from './stride-mismatch/inputs';
import { permutedNestedGradient } from './stride-mismatch/nested';
import { refusedOnRocm } from './stride-mismatch/rocm';
import { wrongGradient } from './wrong-gradient/against-replay';
import { detachedSoftmax } from './wrong-gradient/detached-softmax';
import { notOwnDerivative } from './wrong-gradient/finite-differences';
import { lostInRoundingRule } from './wrong-gradient/lost-in-rounding';
import { wrongOutput } from './wrong-output/against-replay';
import { kernelForward } from './wrong-output/kernel-forward';
import { replacementIgnoresArgument } from './wrong-output/replacement';
import { unknownForward } from './wrong-output/unknown-forward';

/** A fault that none of these explains is within rounding. */
export const FAULT_RULES: Rule[] = [
  nonfiniteInput,
  nonfiniteGrad,
  overwrittenUnnoticed,
  halfOverflow,
  maskedRow,
  logitRange,
  wrongOutput,
  wrongGradient,
];

export const RULES: Rule[][] = [
  [unpairedKeys],
  [replacementIgnoresArgument],
  [
    ignoredSlice,
    nestedTensor,
    givenOffsets,
    nestedView,
    misreadInputs,
    misreadGradient,
    biasRefused,
    noBackend,
    refusedOnRocm,
    wouldBeRefused,
  ],
  [permutedNestedGradient],
  [launchLimit],
  [biasWouldBeCopied],
  [
    axisOrder,
    kernelForward,
    leakyMask,
    undoneMask,
    misplacedMask,
    invertedMask,
    causalAlignment,
    lostInExp,
  ],
  [unknownForward],
  [sinkGradient, detachedKernel],
  [softmaxAxis],
  [dropoutInEval],
  [notOwnDerivative, detachedSoftmax, lostInRoundingRule],
  [refusedAfterWrite, noDerivative, fillOutOfRange],
  [flexTiles, kernelOverflows, kernelWouldOverflow],
  [climbingScores],
  [compiledDiffers],
  FAULT_RULES,
  [nonfiniteElsewhere],
  [predictedRounding],
  [fileOverflows],
  [invertedScale],
  [leak],
  [cacheMismatch],
  [positionEncoding],
  [noGradient],
];
