import type { Call, Failure } from '../../../capture/capture';
import { listed } from '../../../model/format';
import { deviceOf, type OwnBackend, ownBackends } from '../../read/backends';
import { forEachLayout } from '../rule';
import { describeRefusals, editOf, fixOf, refusalsOf, wouldHelp } from './describe';

const COMPLAINT = /No available kernel|No viable backend|No operator found|does not support inputs/;
/** The math backend is the last resort, so its own refusals end the call too. */
const FROM_MATH = /nested tensors they must be contiguous|Nested tensors .* not supported when/;

export const noBackend = forEachLayout(({ call, failure }) => {
  const errorText = failure?.exception.message ?? '';
  if (!call || !failure || !call.raised) return undefined;
  const backends = ownBackends(call, deviceOf(call));
  const allowed = backends.filter(({ isSwitchedOff }) => !isSwitchedOff);
  const isRefused = allowed.length > 0 && allowed.every((each) => refusalsOf(each).length > 0);
  // flash-attn has one kernel, and words each refusal differently.
  const isNamed =
    call.traits.library === 'flash-attn'
      ? /^FlashAttention .*support/.test(errorText)
      : COMPLAINT.test(errorText) || FROM_MATH.test(errorText);
  if (!isNamed) return undefined;
  const isUnchecked = allowed.some(({ verdict }) => verdict.nearest);
  const reasons = reasonsOf(call, failure, backends, isRefused);
  const math = backends.find(({ id }) => id === 'math');
  const worksOnMath = math && wouldHelp(math) && (failure.onMath?.order ?? 0) > 0;
  return {
    code: 'no-backend',
    severity: 'error',
    isCrash: true,
    figures: [],
    title: 'every allowed backend refuses the call',
    message: `the call raises. ${reasons}${isUnchecked && isRefused ? " These are the nearest checked release's rules." : ''}`,
    fix: fixOf(backends, isRefused),
    edit: editOf(call, backends),
    shows: { view: 'backends' },
    prove: () =>
      worksOnMath
        ? {
            change: "the math backend allowed, in the script's process",
            measure: "the call's result",
            before: 'an exception',
            after: 'finite gradients',
          }
        : undefined,
  };
});

function reasonsOf(
  call: Call,
  { exception }: Failure,
  backends: OwnBackend[],
  isRefused: boolean,
): string {
  if (call.traits.library === 'xformers') {
    const given = [...exception.message.matchAll(/^`(.+)` is not supported because:\n\s*(.+)/gm)];
    if (given.length > 0)
      return given.map(([, name, reason]) => `${name} says: ${reason}.`).join(' ');
  }
  if (isRefused) return describeRefusals(backends);
  if (backends.length > 0 && backends.every(({ isSwitchedOff }) => isSwitchedOff))
    return `sdpa_kernel allows ${listed(call.enabled ?? []) || 'no backend'}, and this device has only ${listed(backends.map(({ name }) => name))}.`;
  return `No rule that Attnscope knows for this device and release says why. The library says: ${exception.message.split('\n')[0]}`;
}
