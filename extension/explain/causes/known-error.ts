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

/** A matching message whose own words or figures show that it has another cause. */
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

export function mayBeAttention({ proximity }: Occurrence): boolean {
  return proximity === 'attention' || proximity === 'near';
}

const DOUBTS: Record<Proximity, string | undefined> = {
  attention: undefined,
  near: 'The error may come from another layer: only the file name or the caller of the failing line mentions attention.',
  elsewhere: 'The error may come from another layer: the failing line does not mention attention.',
  unknown: 'The error may come from another layer: the log does not show the failing line.',
};

/** Attention can have any name, so the place of an error is a reason for doubt and never for silence. */
export function doubtOfPlace({ proximity }: Occurrence): string | undefined {
  return DOUBTS[proximity];
}

/** The autograd nodes of hand-written attention. */
export const BY_HAND = /^(?:Safe)?Softmax|^(?:Badd)?bmm|^Exp(?!and)/i;

export function logged(label: string, value: Figure['value']): Figure {
  return { label, value, basis: 'measured' };
}

export function numbersIn(list: string): number[] {
  return list.match(/\d+/g)?.map(Number) ?? [];
}
