/** Why backends refuse a call, and what would make one take it. */
import type { Call } from '../../../capture/capture';
import type { Violation } from '../../../model/backends/types';
import { listed } from '../../../model/format';
import type { Edit } from '../../../protocol/edits';
import type { OwnBackend } from '../../read/backends';
import { editAt } from '../shared/edits';

export function wouldHelp({ isSwitchedOff, verdict }: OwnBackend): boolean {
  return isSwitchedOff && (verdict.nearest ?? verdict).state === 'takes';
}

export function editOf({ site }: Call, backends: OwnBackend[]): Edit | undefined {
  const helps = backends.some((each) => each.id === 'math' && wouldHelp(each));
  return helps ? editAt(site.location, { kind: 'allow-math' }) : undefined;
}

export function refusalsOf({ verdict }: OwnBackend): Violation[] {
  return (verdict.nearest ?? verdict).breaches.filter(({ effect }) => effect === 'refuses');
}

export function describeRefusals(backends: OwnBackend[]): string {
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
export function fixOf(backends: OwnBackend[], isRefused: boolean): string {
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
