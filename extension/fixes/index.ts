/** Turns a finding's edit and a file's text into text edits, or says why no safe one exists. */
import type { SyntaxNode } from '@lezer/common';
import { parser } from '@lezer/python';
import type { Edit } from '../protocol/edits';
import type { FindingCode } from '../protocol/report';
import { nodesIn } from '../python/nodes';
import { Declined, declineUnless } from './declined';
import { Draft, type Splice } from './draft';
import { ignore } from './ignore';
import { NEED_UNCHANGED_CODE, REWRITES } from './rewrites';
import type { Rewrite } from './rewrites/rewrite';

/** `splices` are in order and apart, by offset in the text as it was given. */
export type Outcome = { title: string; splices: Splice[] } | { declined: string };

export interface SourceState {
  text: string;
  /** Where the line is now, from 1. Undefined if it has been edited. */
  line: number | undefined;
  /** Whether any code may have changed since the run. */
  isStale: boolean;
}

const CHANGED = 'the line has changed since the run';
const LONGEST_FILE = 2 ** 20;

export function fixIn(state: SourceState, edit: Edit): Outcome {
  return outcomeOf(state, (draft) => {
    // The probe strips a line, and the capture's reader blanks its control characters.
    const [now, then] = [draft.text.slice(draft.line.from, draft.line.to), edit.at.text].map(
      (text) => text.replace(/[\s\p{Cc}\p{Bidi_Control}]/gu, ' ').trim(),
    );
    declineUnless(now === then, CHANGED);
    const isAtRisk = state.isStale && NEED_UNCHANGED_CODE.includes(edit.kind);
    declineUnless(!isAtRisk, 'code may have changed since the run, and this edit could undo a fix');
    return (REWRITES[edit.kind] as Rewrite<Edit['kind']>)(draft, edit);
  });
}

export function ignoreIn(state: SourceState, code: FindingCode): Outcome {
  return outcomeOf(state, (draft) => ignore(draft, code));
}

export function applied(text: string, splices: Splice[]): string {
  return splices.reduceRight(
    (whole, each) => whole.slice(0, each.from) + each.text + whole.slice(each.to),
    text,
  );
}

function outcomeOf({ text, line }: SourceState, rewrite: (draft: Draft) => string): Outcome {
  try {
    declineUnless(text.length <= LONGEST_FILE, 'the file is longer than a million characters');
    const lines = text.split(/\r?\n/);
    declineUnless(line !== undefined && line >= 1 && line <= lines.length, CHANGED);
    const from = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    const draft = new Draft(lines.join('\n'), { from, to: from + lines[line - 1].length });
    const before = errorsAmong(draft.nodes);
    declineUnless(!isNearAny(draft, before), 'the code there cannot be parsed');
    const title = rewrite(draft);
    const splices = draft.splices.toSorted((a, b) => a.from - b.from);
    const after = errorsAmong(nodesIn(parser.parse(applied(draft.text, splices)).topNode));
    declineUnless(after.length <= before.length, 'the result would not be valid Python');
    return { title, splices: withLineEndsOf(text, splices) };
  } catch (error) {
    if (error instanceof Declined) return { declined: error.message };
    throw error;
  }
}

function errorsAmong(nodes: SyntaxNode[]): number[] {
  return nodes.flatMap(({ type, from }) => (type.isError ? from : []));
}

/** On the line, or in a call that starts there. */
function isNearAny(draft: Draft, offsets: number[]): boolean {
  const spans = [draft.line, ...draft.onLine('CallExpression')];
  return spans.some(({ from, to }) => offsets.some((at) => at >= from && at <= to));
}

/** From the draft's text, which has no carriage returns, back to the file's. */
function withLineEndsOf(text: string, splices: Splice[]): Splice[] {
  const dropped = [...text.matchAll(/\r\n/g)].map(({ index }, count) => index - count);
  const moved = (offset: number): number => offset + dropped.filter((at) => at < offset).length;
  return splices.map((each) => ({
    from: moved(each.from),
    to: moved(each.to),
    text: dropped.length > 0 ? each.text.replaceAll('\n', '\r\n') : each.text,
  }));
}
