/** A backward pass that assumes a layout of its incoming gradient. */
import type { Call } from '../../../capture/capture';
import type { Trial } from '../../../capture/layout-schema';
import { AS_CONTIGUOUS, lastOf } from '../../../common/layouts';
import { tuple } from '../../../model/format';
import {
  contiguousStrides,
  differingAxes,
  HOOK_LIKE_OUTPUT,
  isContiguous,
} from '../../../model/strides';
import type { TracedTensor } from '../../../protocol/layouts';
import { ownBackends } from '../../read/backends';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { onsetIn, tensorIn, trialIn } from '../../read/layouts';
import { isCorrect, largestDifferenceError, proveByTrial } from '../../replay/layouts/trials';
import { EFFECTS_OF_MISREAD_MEMORY, type LayoutClaim, type LayoutSubject } from '../cause';
import { editAt } from '../edits';
import { related } from '../wording';
import { inputsClaim } from './inputs';
import { describeDifference, describeSteps, relatedSteps, strideFigure } from './wording';

const CANNOT_VIEW = /view size is not compatible/;
const NAMES_LAYOUT = /\b(\w+_)?strides?\b|contiguous/i;
/** A change has cured a silent fault if it leaves this share of the error, or less. */
const REMAINDER = 0.25;

export function misreadGradient(subject: LayoutSubject): LayoutClaim | undefined {
  const { layout, call, failure } = subject;
  const [gradient, out] = [tensorIn(layout, 'gradOut'), tensorIn(layout, 'out')];
  if (!gradient) return undefined;
  if (!call || !out) return ofUnreadKernel(subject, gradient);
  const errorText = call.raised?.phase === 'backward' ? failure?.exception.message : undefined;
  if (call.raised && errorText === undefined) return undefined;
  const unchanged = trialIn(layout, 'none');
  const cure = cureOf(subject, call, unchanged);
  // Trials that found no cure outweigh whatever the exception says.
  const isOnlyNamed = !unchanged && NAMES_LAYOUT.test(errorText ?? '');
  if (!cure && (!isOnlyNamed || ['sdpa', 'written'].includes(call.kind))) return undefined;

  const isCrash = errorText !== undefined;
  const prove = (change: string) => () => cure && proveByTrial(change, call, unchanged, cure);
  if (cure?.change === 'all-contiguous') {
    const outcome = isCrash ? 'backward raises' : 'gradients are wrong';
    const claim = inputsClaim(subject, cure.tensors ?? [], outcome, 'backward');
    return claim && { ...claim, isCrash, prove: prove('contiguous inputs') };
  }
  const likeOutput = cure ? cure.change === 'gradient-like-output' : isContiguous(lastOf(gradient));
  const claim = gradientClaim(subject, gradient, out, likeOutput, outcomeOf(errorText));
  if (!claim) return undefined;
  const excuse = isCrash ? whyOthersPass(subject, call, gradient, out) : [];
  return {
    ...claim,
    message: [claim.message, ...excuse].join(' '),
    isCrash,
    causes: EFFECTS_OF_MISREAD_MEMORY,
    shows: { ...claim.shows, isMisread: !CANNOT_VIEW.test(errorText ?? '') },
    prove: prove(`grad_output made ${likeOutput ? 'like the output' : 'contiguous'}`),
  };
}

/** Nothing could be tried on it, so the exception has to name grad_output's layout itself. */
function ofUnreadKernel(subject: LayoutSubject, gradient: TracedTensor): LayoutClaim | undefined {
  const { type, message = '' } = subject.failure?.exception ?? {};
  const isRefusal = type === 'RuntimeError' || type === 'AssertionError' || type === 'ValueError';
  const claim = gradientClaim(subject, gradient, undefined, false, outcomeOf(message));
  return isRefusal && NAMES_LAYOUT.test(message) && claim ? { ...claim, isCrash: true } : undefined;
}

/** The trial that took the fault away, provided that an unchanged one brought it back. */
function cureOf(
  { layout, check }: LayoutSubject,
  call: Call,
  unchanged: Trial | undefined,
): Trial | undefined {
  const sound = ['contiguous-gradient', 'gradient-like-output', 'all-contiguous']
    .map((change) => trialIn(layout, change))
    .filter((trial) => isCorrect(call, trial));
  if (!unchanged) return undefined;
  if (call.raised) return unchanged.raised === undefined ? undefined : sound.at(0);
  if (unchanged.nonfinite) return sound.at(0);
  if (!check?.fault && finiteDifferenceVerdicts(call).wrong.length === 0) return undefined;
  const before = largestDifferenceError(call.slopes) ?? Infinity;
  return sound.find(
    ({ slopes }) => (largestDifferenceError(slopes) ?? Infinity) < REMAINDER * before,
  );
}

function outcomeOf(errorText: string | undefined): string {
  if (errorText === undefined) return 'backward is right only with another layout of grad_output';
  return CANNOT_VIEW.test(errorText)
    ? 'backward raises, because it cannot view() grad_output'
    : 'backward raises on the layout of grad_output';
}

function gradientClaim(
  { call }: LayoutSubject,
  gradient: TracedTensor,
  out: TracedTensor | undefined,
  likeOutput: boolean,
  outcome: string,
): LayoutClaim | undefined {
  const [arrived, made] = [lastOf(gradient), out && lastOf(out)];
  const isBesideOutput = made && (likeOutput || isContiguous(made));
  const expected = isBesideOutput ? made.strides : contiguousStrides(arrived.shape);
  if (differingAxes(arrived, expected).length === 0) return undefined;
  const step = onsetIn(gradient.steps, (each) => !isContiguous(each));
  const after = describeSteps(gradient.steps.slice(step ?? Infinity).reverse());
  return {
    code: 'stride-mismatch',
    severity: 'error',
    title: `grad_output's strides are not ${isBesideOutput ? "the output's" : 'contiguous'}`,
    message:
      `${outcome}. It arrives with strides ${tuple(arrived.strides)}${made ? `, and the output has ${tuple(made.strides)}` : ''}: ${describeDifference(gradient, expected)}.` +
      (after && ` It gets them from the code after the call: ${after}.`),
    fix: likeOutput
      ? `Begin the kernel's backward with grad = torch.empty_like(out).copy_(grad), or put ${HOOK_LIKE_OUTPUT} after the call.`
      : "Begin the kernel's backward with grad = grad.contiguous(), or put out.register_hook(lambda grad: grad.contiguous()) after the call. Calling .contiguous() on the output does not help, because its gradient passes through uncopied.",
    edit: likeOutput
      ? undefined
      : editAt(call?.declared?.backward, { kind: 'contiguous-gradient' }),
    location: step === undefined ? undefined : gradient.steps[step].location,
    related: [
      ...relatedSteps(gradient, step ?? Infinity),
      ...related(call?.declared?.backward, "The kernel's backward pass."),
    ],
    figures: (out ? [gradient, out] : [gradient]).map(strideFigure),
    shows: {
      view: 'strides',
      tensor: 'gradOut',
      step,
      beside: isBesideOutput ? 'out' : AS_CONTIGUOUS,
    },
  };
}

function whyOthersPass(
  { siblings }: LayoutSubject,
  call: Call,
  gradient: TracedTensor,
  out: TracedTensor,
): string[] {
  const { shape, strides } = lastOf(gradient);
  const [sample, token] = ['sample', 'token'].map((name) => gradient.axes?.indexOf(name) ?? -1);
  const samples = shape[sample] ?? 1;
  const isTimeMajor = samples > 1 && strides[token] === samples * lastOf(out).strides[token];
  const single = siblings.find(
    (other) => other.backward && !other.raised && other.tensors.q.shape[0] === 1,
  );
  const sentences = [];
  if (isTimeMajor) {
    sentences.push(
      `A batch of 1 gets through${single ? `, as at step ${single.step},` : ''} because that token stride is the output's times the batch size.`,
    );
  }
  if (strides.at(-1) === 1 && (isTimeMajor || call.kind === 'flash-attn')) {
    sentences.push(
      'A head dimension that the kernel pads, as flash-attn does to a multiple of 8, gets through because padding copies the gradient.',
    );
  }
  return sentences;
}

export function refusedOnRocm(subject: LayoutSubject): LayoutClaim | undefined {
  const { layout, call, gpu } = subject;
  const [gradient, out] = [tensorIn(layout, 'gradOut'), tensorIn(layout, 'out')];
  if (!call || call.raised || !gpu || !gradient || !out) return undefined;
  const backend = ownBackends(call, gpu).find(({ verdict }) =>
    verdict.breaches.some(
      ({ rule, effect }) => rule.startsWith('grad-output-') && effect !== 'copies',
    ),
  );
  if (!backend) return undefined;
  const outcome = `predicted, not run: on ${gpu.name}, ${backend.name} needs grad_output laid out like the output`;
  const claim = gradientClaim(subject, gradient, out, !isContiguous(lastOf(out)), outcome);
  return (
    claim && { ...claim, severity: 'warning', predicted: { backend: backend.id, gpu: gpu.name } }
  );
}
