import type { Call, Failure } from '../../capture/capture';
import type { Breach } from '../../model/backends/types';
import { listed } from '../../model/format';
import type { Edit } from '../../protocol/edits';
import { deviceOf, outlookOf, type OwnBackend, ownBackends } from '../read/backends';
import type { LayoutClaim, LayoutSubject } from './cause';
import { editAt } from './edits';

const COMPLAINT = /No available kernel|No viable backend|No operator found|does not support inputs/;
/** The math backend is the last resort, so its own refusals end the call too. */
const FROM_MATH = /nested tensors they must be contiguous|Nested tensors .* not supported when/;

export function noBackend({ call, failure }: LayoutSubject): LayoutClaim | undefined {
  const errorText = failure?.exception.message ?? '';
  if (!call || !failure || !call.raised) return undefined;
  const backends = ownBackends(call, deviceOf(call));
  const allowed = backends.filter(({ isSwitchedOff }) => !isSwitchedOff);
  const isRefused = allowed.length > 0 && allowed.every((each) => refusalsOf(each).length > 0);
  // flash-attn has one kernel, and words each refusal differently.
  const isNamed =
    call.kind === 'flash-attn'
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
}

export function wouldBeRefused(subject: LayoutSubject): LayoutClaim | undefined {
  const { call } = subject;
  const outlook = outlookOf(subject);
  // Another library on a CPU runs through stand-ins, whose dtype says little about a GPU's run.
  if (!call || !outlook || (outlook.severity === 'note' && call.kind !== 'sdpa')) return undefined;
  const { gpu, severity } = outlook;
  const backends = ownBackends(call, gpu);
  const allowed = backends.filter(({ isSwitchedOff }) => !isSwitchedOff);
  if (allowed.length === 0 || allowed.some(({ verdict }) => verdict.state !== 'refuses'))
    return undefined;
  const mayBeCast =
    call.device === 'cpu' &&
    call.tensors.q.dtype === 'float32' &&
    allowed.some((each) => refusalsOf(each).every(({ rule }) => rule === 'dtype'));
  const caveat = mayBeCast
    ? ' That is no matter under autocast("cuda"), which is off without a GPU.'
    : '';
  return {
    code: 'no-backend',
    severity: mayBeCast ? 'note' : severity,
    figures: [],
    title: `on ${gpu.name} every allowed backend refuses the call`,
    message: `predicted, not run: on ${gpu.name} the call raises. ${describeRefusals(backends)}${caveat}`,
    fix: fixOf(backends, true),
    edit: editOf(call, backends),
    shows: { view: 'backends' },
    predicted: { backend: allowed[0].id, gpu: gpu.name },
  };
}

function wouldHelp({ isSwitchedOff, verdict }: OwnBackend): boolean {
  return isSwitchedOff && (verdict.nearest ?? verdict).state === 'takes';
}

function editOf({ site }: Call, backends: OwnBackend[]): Edit | undefined {
  const helps = backends.some((each) => each.id === 'math' && wouldHelp(each));
  return helps ? editAt(site.location, { kind: 'allow-math' }) : undefined;
}

function refusalsOf({ verdict }: OwnBackend): Breach[] {
  return (verdict.nearest ?? verdict).breaches.filter(({ effect }) => effect === 'refuses');
}

function reasonsOf(
  call: Call,
  { exception }: Failure,
  backends: OwnBackend[],
  isRefused: boolean,
): string {
  if (call.kind === 'xformers') {
    const given = [...exception.message.matchAll(/^`(.+)` is not supported because:\n\s*(.+)/gm)];
    if (given.length > 0)
      return given.map(([, name, reason]) => `${name} says: ${reason}.`).join(' ');
  }
  if (isRefused) return describeRefusals(backends);
  if (backends.length > 0 && backends.every(({ isSwitchedOff }) => isSwitchedOff))
    return `sdpa_kernel allows ${listed(call.enabled ?? []) || 'no backend'}, and this device has only ${listed(backends.map(({ name }) => name))}.`;
  return `No rule that Attnscope knows for this device and release says why. The library says: ${exception.message.split('\n')[0]}`;
}

function describeRefusals(backends: OwnBackend[]): string {
  const off = backends.filter(({ isSwitchedOff }) => isSwitchedOff).map(({ name }) => name);
  return [
    ...backends
      .filter(({ isSwitchedOff }) => !isSwitchedOff)
      .map(
        (each) =>
          `${each.name} refuses: ${refusalsOf(each)
            .map(({ reason }) => reason)
            .join('; ')}.`,
      ),
    ...(off.length > 0 ? [`Switched off: ${listed(off)}.`] : []),
  ].join(' ');
}

/** Allowing a backend changes no number, so it comes before changing the call. */
function fixOf(backends: OwnBackend[], isRefused: boolean): string {
  const willing = backends.filter(wouldHelp);
  const nearest = backends
    .filter((each) => isRefused && !each.isSwitchedOff)
    // Of those with as few refusals, the later is the more general, and asks for less.
    .reverse()
    .sort((a, b) => refusalsOf(a).length - refusalsOf(b).length)
    .at(0);
  const allow =
    willing.length > 0 &&
    `Allow ${willing.map(({ id }) => SWITCHES[id] ?? id).join(' or ')} in sdpa_kernel.`;
  const change =
    nearest &&
    `${allow ? 'Or, for' : 'For'} ${nearest.name}: ${[...new Set(refusalsOf(nearest).map((breach) => breach.change))].join(' ')}`;
  return (
    [allow, change].filter(Boolean).join(' ') ||
    "The library's error and warnings, in the script's output, have its own reasons."
  );
}

const SWITCHES: Partial<Record<OwnBackend['id'], string>> = {
  flash: 'SDPBackend.FLASH_ATTENTION',
  'cpu-flash': 'SDPBackend.FLASH_ATTENTION',
  efficient: 'SDPBackend.EFFICIENT_ATTENTION',
  cudnn: 'SDPBackend.CUDNN_ATTENTION',
  math: 'SDPBackend.MATH',
};
