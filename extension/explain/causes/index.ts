import { flashAttnRefusal } from './flash-attn-refusal';
import { flexOptions } from './flex-options';
import { gradOutputStride } from './grad-output-stride';
import { halfFill } from './half-fill';
import { inplaceWrite } from './inplace-write';
import type { KnownError } from './known-error';
import { launchFailure } from './launch-failure';
import { maskWithCausal } from './mask-with-causal';
import { misalignedTensor } from './misaligned-tensor';
import { missingDerivative } from './missing-derivative';
import { nanInBackward } from './nan-in-backward';
import { nestedNotContiguous } from './nested-not-contiguous';
import { nestedSplit } from './nested-split';
import { noAvailableKernel } from './no-available-kernel';
import { noOperator } from './no-operator';
import { noValidChoices } from './no-valid-choices';
import { outOfResource } from './out-of-resource';

export const KNOWN_ERRORS: KnownError[] = [
  nestedSplit,
  nestedNotContiguous,
  missingDerivative,
  gradOutputStride,
  misalignedTensor,
  nanInBackward,
  inplaceWrite,
  halfFill,
  noValidChoices,
  flexOptions,
  outOfResource,
  noOperator,
  noAvailableKernel,
  maskWithCausal,
  flashAttnRefusal,
  launchFailure,
];
