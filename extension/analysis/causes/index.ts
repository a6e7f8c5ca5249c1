import type { Cause } from './cause';
import { halfOverflow } from './half-overflow';
import { logitRange } from './logit-range';
import { maskedRow } from './masked-row';
import { nonfiniteGrad } from './nonfinite-grad';
import { nonfiniteInput } from './nonfinite-input';
import { wrongGradient, wrongOutput } from './unexplained';

/** The first cause that explains a fault takes it. */
export const CAUSES: Cause[] = [
  nonfiniteInput,
  nonfiniteGrad,
  halfOverflow,
  maskedRow,
  logitRange,
  wrongOutput,
  wrongGradient,
];
