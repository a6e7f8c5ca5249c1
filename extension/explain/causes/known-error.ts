/** The types and helpers for known errors. index.ts lists the errors. */
import type { ErrorView } from '../../protocol/explanation';
import type { Figure, FindingCode } from '../../protocol/report';
import type { Proximity } from '../log/frames';
import type { Occurrence } from '../log/occurrences';
import type { Setup } from '../log/setup';

export interface Cause {
  code: FindingCode;
  title: string;
  /** Whole sentences, as is `fix`. */
  message: string;
  fix: string;
  figures?: Figure[];
}

export interface Interpretation {
  /** The likeliest first. With more than one, set `uncertainty`. */
  causes: Cause[];
  /** Why the cause is uncertain. */
  uncertainty?: string;
  /** What a check of the script would add. */
  check?: string;
  views?: ErrorView[];
}

/** A matching message that does not come from attention, or cannot be shown to. */
export interface Unrelated {
  /** Follows the quoted error, and ends the sentence. */
  because: string;
}

export interface KnownError {
  /** Matched against text with single spaces and no line breaks. Bound every repeat. */
  signature: RegExp;
  explain: (occurrence: Occurrence, setup: Setup) => Interpretation | Unrelated;
}

/** One of a library's reasons to refuse a call. */
export interface Reason {
  pattern: RegExp;
  fix: string;
}

export function fixesFor(reasons: Reason[], text: string): string[] {
  return [...new Set(reasons.filter(({ pattern }) => pattern.test(text)).map(({ fix }) => fix))];
}

const BESIDE = "is near attention, but not in attention's softmax or its products";
const NOT_ATTENTION: Record<Proximity, string> = {
  attention: BESIDE,
  near: BESIDE,
  elsewhere: 'comes from code that does not look like attention',
  unknown: 'can come from any operation, and nothing in the log ties it to attention',
};

export function notAttention({ proximity }: Occurrence): Unrelated {
  return { because: NOT_ATTENTION[proximity] };
}

export function mayBeAttention({ proximity }: Occurrence): boolean {
  return proximity === 'attention' || proximity === 'near';
}

export function uncertaintyIfNear({ proximity }: Occurrence): string | undefined {
  return proximity === 'near'
    ? 'The error may come from another layer: only the file name or the caller of the failing line mentions attention.'
    : undefined;
}

/** The autograd nodes of hand-written attention. */
export const BY_HAND = /^(?:Safe)?Softmax|^(?:Badd)?bmm|^Exp(?!and)/i;

export function logged(label: string, value: Figure['value']): Figure {
  return { label, value, basis: 'measured' };
}

export function numbersIn(list: string): number[] {
  return list.match(/\d+/g)?.map(Number) ?? [];
}
