/** A kernel with no backward pass, in a script that trains. */
import { forEachCall } from './rule';
import { figure, related } from './shared/wording';

export const detachedKernel = forEachCall(({ call: { declared, learned = [], process, step } }) => {
  // A script that never runs backward loses nothing.
  if (!declared?.detaches || process.steps <= step) return undefined;
  return {
    code: 'no-gradient',
    severity: 'error',
    title: 'the kernel has no backward pass',
    message:
      "its inputs require a gradient and its output does not, so no gradient passes through this attention. The script's backward pass runs without it.",
    fix: 'Train with a kernel that has a backward pass. If this call is for inference only, put it in torch.no_grad().',
    definition: declared.forward,
    related: related(declared.forward, "The kernel's forward pass."),
    figures: [figure('inputs that require a gradient', learned.length, 'measured')],
  };
});
