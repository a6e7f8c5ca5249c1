/** What each file here exports. index.ts lists them. */
import type { ErrorView } from '../../protocol/explanation';
import type { Figure, FindingCode } from '../../protocol/report';
import type { Setup } from '../log/setup';
import type { Sighting } from '../log/sightings';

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
  doubt?: string | undefined;
  /** What a check of the script would add. */
  check?: string | undefined;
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

export function notAttention({ whereabouts }: Sighting): LookAlike {
  return {
    isNot:
      whereabouts === 'elsewhere'
        ? 'comes from code that does not look like attention'
        : 'can come from any operation, and nothing in the log ties it to attention',
  };
}

export function logged(label: string, value: Figure['value']): Figure {
  return { label, value, basis: 'measured' };
}

export function numbersIn(list: string): number[] {
  return list.match(/\d+/g)?.map(Number) ?? [];
}
