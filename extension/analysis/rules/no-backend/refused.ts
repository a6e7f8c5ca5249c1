import type { Call, Failure } from '../../../capture/capture';
import { REFUSAL } from '../../../errors/flash-attn';
import { NESTED_NOT_CONTIGUOUS, NESTED_UNSUPPORTED, NO_KERNEL } from '../../../errors/pytorch';
import { NO_OPERATOR, OPERATOR_REFUSES } from '../../../errors/xformers';
import { listed } from '../../../model/format';
import { deviceOf, type OwnBackend, ownBackends } from '../../read/backends';
import { forEachLayout } from '../rule';
import { describeRefusals, editOf, fixOf, refusalsOf, wouldHelp } from './describe';

/** The math backend is the last resort, so its own refusals end the call too. */
const REFUSALS = [NO_KERNEL, NO_OPERATOR, REFUSAL, NESTED_NOT_CONTIGUOUS, NESTED_UNSUPPORTED];

export const noBackend = forEachLayout(({ call, failure }) => {
  const errorText = failure?.exception.message ?? '';
  if (!call || !failure || !call.raised) return undefined;
  const backends = ownBackends(call, deviceOf(call));
  const allowed = backends.filter(({ isSwitchedOff }) => !isSwitchedOff);
  const isRefused = allowed.length > 0 && allowed.every((each) => refusalsOf(each).length > 0);
  if (!REFUSALS.some((pattern) => pattern.test(errorText))) return undefined;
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
  const given = [
    ...exception.message.matchAll(new RegExp(`${OPERATOR_REFUSES.source}\\s*(.+)`, 'g')),
  ];
  if (given.length > 0)
    return given.map(([, name, reason]) => `${name} says: ${reason}.`).join(' ');
  if (isRefused) return describeRefusals(backends);
  if (backends.length > 0 && backends.every(({ isSwitchedOff }) => isSwitchedOff))
    return `sdpa_kernel allows ${listed(call.enabled ?? []) || 'no backend'}, and this device has only ${listed(backends.map(({ name }) => name))}.`;
  return `No rule that Attnscope knows for this device and release says why. The library says: ${exception.message.split('\n')[0]}`;
}
