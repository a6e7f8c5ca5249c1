/** A backward pass that assumes a layout of its incoming gradient. */
import type { Call } from '../../../capture/capture';
import type { Trial } from '../../../capture/layout-schema';
import { lastOf } from '../../../common/layouts';
import { CANNOT_VIEW } from '../../../errors/pytorch';
import { isContiguous } from '../../../model/strides';
import type { TracedTensor } from '../../../protocol/layouts';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { tensorIn, trialIn } from '../../read/layouts';
import type { InspectedLayout } from '../../replay/inspected';
import { isCorrect, largestDifferenceError, proveByTrial } from '../../replay/trials';
import { type Detection, forEachLayout } from '../rule';
import { EFFECTS_OF_MISREAD_MEMORY } from '../shared/advice';
import { describeGradient, describeInputs } from './wording';

const NAMES_LAYOUT = /\b(\w+_)?strides?\b|contiguous/i;
/** A change has cured a silent fault if it leaves this share of the error, or less. */
const REMAINDER = 0.25;

export const misreadGradient = forEachLayout((subject) => {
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
  if (!cure && (!isOnlyNamed || !call.traits.mayAssumeStrides)) return undefined;

  const isCrash = errorText !== undefined;
  const prove = (change: string) => () => cure && proveByTrial(change, call, unchanged, cure);
  if (cure?.change === 'all-contiguous') {
    const outcome = isCrash ? 'backward raises' : 'gradients are wrong';
    const found = describeInputs(subject, cure.tensors ?? [], outcome, 'backward');
    return found && { ...found, isCrash, prove: prove('contiguous inputs') };
  }
  const likeOutput = cure ? cure.change === 'gradient-like-output' : isContiguous(lastOf(gradient));
  const found = describeGradient(subject, gradient, out, likeOutput, outcomeOf(errorText));
  if (!found) return undefined;
  const excuse = isCrash ? whyOthersPass(subject, call, gradient, out) : [];
  return {
    ...found,
    message: [found.message, ...excuse].join(' '),
    isCrash,
    causes: EFFECTS_OF_MISREAD_MEMORY,
    shows: found.shows && { ...found.shows, isMisread: !CANNOT_VIEW.test(errorText ?? '') },
    prove: prove(`grad_output made ${likeOutput ? 'like the output' : 'contiguous'}`),
  };
});

/** Nothing could be tried on it, so the exception has to name grad_output's layout itself. */
function ofUnreadKernel(subject: InspectedLayout, gradient: TracedTensor): Detection | undefined {
  const { type, message = '' } = subject.failure?.exception ?? {};
  const isRefusal = type === 'RuntimeError' || type === 'AssertionError' || type === 'ValueError';
  const found = describeGradient(subject, gradient, undefined, false, outcomeOf(message));
  return isRefusal && NAMES_LAYOUT.test(message) && found ? { ...found, isCrash: true } : undefined;
}

/** The trial that took the fault away, provided that an unchanged one brought it back. */
function cureOf(
  { layout, check }: InspectedLayout,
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

function whyOthersPass(
  { siblings }: InspectedLayout,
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
  if (strides.at(-1) === 1 && (isTimeMajor || call.traits.library === 'flash-attn')) {
    sentences.push(
      'A head dimension that the kernel pads, as flash-attn does to a multiple of 8, gets through because padding copies the gradient.',
    );
  }
  return sentences;
}
