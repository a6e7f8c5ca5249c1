/** Gradients that disagree with finite differences of the kernel's own forward pass. */
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { forEachCall } from '../rule';
import { related } from '../shared/wording';
import { differenceFigures, nameRoles, USE_GRADCHECK } from './backward';

/** For a kernel whose forward pass the replay does not know. */
export const notOwnDerivative = forEachCall(({ call, check }) => {
  const { wrong, right } = finiteDifferenceVerdicts(call);
  if (check.compared === 'gradients' || wrong.length === 0) return undefined;
  const written = call.backward?.overwritten;
  return {
    code: written ? 'inplace-modified' : 'wrong-gradient',
    severity: 'error',
    title: "backward is not the forward's derivative",
    message: `${nameRoles(wrong)} not the slope of the kernel's own forward pass, measured by finite differences.${check.deviation ? ' That forward pass is not plain attention, so the fault may be in either.' : ''}${right.length > 0 ? ` ${nameRoles(right)} right.` : ''}${written ? ' A tensor that it reads was overwritten between the two.' : ''}`,
    fix: written
      ? 'Write it out of place, or keep a clone for backward.'
      : `${call.dropout > 0 ? "Make backward use the forward pass's dropout mask and its scaling. " : ''}${USE_GRADCHECK}`,
    location: written?.location,
    related: related(call.declared?.backward, "The kernel's backward pass."),
    figures: differenceFigures(call),
  };
});
