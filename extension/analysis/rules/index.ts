import { axisOrder, unpairedKeys } from './axis-order';
import { biasRefused, biasWouldBeCopied } from './bias-alignment';
import { causalAlignment } from './causal-alignment';
import type {
  Autopsy,
  Cause,
  Inspection,
  LayoutInspection,
  RunInspection,
  SiteInspection,
} from './cause';
import { climbingScores } from './climbing-scores';
import { compiledDiffers } from './compiled-differs';
import { dropoutInEval } from './dropout-in-eval';
import { fillOutOfRange, halfOverflow } from './half-overflow';
import { overwrittenUnnoticed, refusedAfterWrite } from './inplace-modified';
import { launchLimit } from './launch-limit';
import { logitRange, lostInExp } from './logit-range';
import { invertedMask } from './mask-meaning/inverted';
import { leakyMask } from './mask-meaning/leaky';
import { misplacedMask } from './mask-meaning/misplaced';
import { undoneMask } from './mask-meaning/undone';
import { maskedRow } from './masked-row';
import { givenOffsets } from './nested-offsets/given';
import { ignoredSlice, nestedTensor } from './nested-offsets/nested';
import { noBackend, wouldBeRefused } from './no-backend';
import { nestedView, noDerivative } from './no-derivative';
import { nonfiniteGrad } from './nonfinite-grad';
import { nonfiniteInput } from './nonfinite-input';
import { softmaxAxis } from './softmax-axis';
import { misreadGradient, refusedOnRocm } from './stride-mismatch/gradient';
import { misreadInputs } from './stride-mismatch/inputs';
import { permutedNestedGradient } from './stride-mismatch/nested';
import { swampedGradient } from './swamped-gradient';
import { detachedSoftmax, notOwnDerivative, wrongGradient } from './wrong-gradient';
import { kernelForward, unknownForward, wrongOutput } from './wrong-output';

/** The first cause that explains a fault takes it. */
export const CAUSES: Cause[] = [
  nonfiniteInput,
  nonfiniteGrad,
  overwrittenUnnoticed,
  halfOverflow,
  maskedRow,
  logitRange,
  wrongOutput,
  wrongGradient,
];

/** Within a group, the first that finds something speaks: the later ones assume that it did not. */
export const INSPECTIONS: Inspection[][] = [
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
  [softmaxAxis],
  [dropoutInEval],
  [notOwnDerivative, detachedSoftmax, swampedGradient],
];

/** Grouped in the same way. A crash that one of these explains gets no autopsy. */
export const LAYOUT_INSPECTIONS: LayoutInspection[][] = [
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
];

export const SITE_INSPECTIONS: SiteInspection[] = [unpairedKeys];

export const RUN_INSPECTIONS: RunInspection[] = [climbingScores, compiledDiffers];

export const AUTOPSIES: Autopsy[] = [refusedAfterWrite, noDerivative, fillOutOfRange];
