/** The backend table in words, the same in the terminal and the panel. */
import { LIBRARY_NAMES } from '../model/backends/rule';
import type { BackendRow, CallForm, PassVerdict, Violation } from '../model/backends/types';
import { formatShape } from '../model/format';

const STATES: Record<PassVerdict['state'], string> = {
  takes: 'takes it',
  refuses: 'refuses',
  fails: 'fails',
  unknown: 'unknown',
};

export function describeVerdict({ state, breaches }: PassVerdict): string {
  return state === 'takes' && breaches.length > 0 ? 'takes a copy' : STATES[state];
}

export function describeSelection({ isPicked, isSwitchedOff, library }: BackendRow): string {
  return isPicked ? `picked by ${LIBRARY_NAMES[library]}` : isSwitchedOff ? 'switched off' : '';
}

export function describeRelease({ version: { text, basis } }: BackendRow): string {
  return basis === 'installed'
    ? text
    : `${text} (${basis === 'assumed' ? 'assumed' : 'not checked'})`;
}

/** Each reason once, marked if only backward has it. */
export function violationsIn(row: BackendRow): (Violation & { inBackward: boolean })[] {
  const { forward, backward } = row;
  return [...forward.breaches, ...backward.breaches]
    .map((violation, at) => ({ ...violation, inBackward: at >= forward.breaches.length }))
    .filter(({ reason }, at, all) => all.findIndex((each) => each.reason === reason) === at);
}

export function unknownReasonsIn({ forward, backward }: BackendRow): string[] {
  return [...new Set([forward.why, backward.why])].filter((why) => why !== undefined);
}

export function describeForm({ tensors, causal, dropout, ragged, learned }: CallForm): string {
  const { q, k, v, mask } = tensors;
  const shapes = Object.entries({ q, k, v }).map(
    ([name, { shape }]) => `${name} ${formatShape(shape)}`,
  );
  return [
    `${q.dtype} ${shapes.join(', ')}`,
    mask &&
      `${learned.includes('mask') ? 'learned ' : ''}${mask.dtype} mask ${formatShape(mask.shape)}`,
    ragged && `items of several lengths (${ragged.layout})`,
    causal && 'causal',
    dropout > 0 && `dropout ${dropout}`,
    learned.length === 0 && 'no gradients',
  ]
    .filter(Boolean)
    .join('; ');
}
