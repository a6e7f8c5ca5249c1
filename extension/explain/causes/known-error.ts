/** What each file here exports. index.ts lists them. */
import type { ErrorView } from '../../protocol/explanation';
import type { Figure, FindingCode } from '../../protocol/report';
import type { Whereabouts } from '../log/frames';
import type { Sighting } from '../log/occurrences';
import type { Setup } from '../log/setup';

export interface Cause {
  code: FindingCode;
  title: string;
  /** Whole sentences, as is `fix`. */
  message: string;
  fix: string;
  figures?: Figure[];
}

export interface Account {
  /** The likeliest first. Several need a `doubt`. */
  causes: Cause[];
  /** Why the text does not settle the cause. */
  doubt?: string;
  /** What a check of the script would add. */
  check?: string;
  views?: ErrorView[];
}

/** The same words, from something that is not attention or cannot be shown to be. */
export interface LookAlike {
  /** Follows the quoted error, and ends the sentence. */
  isNot: string;
}

export interface KnownError {
  /** Matched against text with single spaces and no line breaks. Bound every repeat. */
  signature: RegExp;
  explain: (sighting: Sighting, setup: Setup) => Account | LookAlike;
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
const NOT_ATTENTION: Record<Whereabouts, string> = {
  attention: BESIDE,
  near: BESIDE,
  elsewhere: 'comes from code that does not look like attention',
  unknown: 'can come from any operation, and nothing in the log ties it to attention',
};

export function notAttention({ whereabouts }: Sighting): LookAlike {
  return { isNot: NOT_ATTENTION[whereabouts] };
}

export function mayBeAttention({ whereabouts }: Sighting): boolean {
  return whereabouts === 'attention' || whereabouts === 'near';
}

export function doubtIfNear({ whereabouts }: Sighting): string | undefined {
  return whereabouts === 'near'
    ? 'Only the file or the caller of the failing line is named for attention, and it may be another layer.'
    : undefined;
}

/** Autograd's nodes in attention that is written out. */
export const BY_HAND = /^(?:Safe)?Softmax|^(?:Badd)?bmm|^Exp(?!and)/i;

export function logged(label: string, value: Figure['value']): Figure {
  return { label, value, basis: 'measured' };
}

export function numbersIn(list: string): number[] {
  return list.match(/\d+/g)?.map(Number) ?? [];
}
