import type { FindingCode } from '../protocol/report';
import { declineUnless } from './declined';
import type { Draft } from './draft';

const COMMENT = /(#\s*attnscope:\s*ignore\s*\[)([^\]]*)\]/i;
/** The probe keeps no more of a line. */
const LONGEST_LINE = 2000;

export function ignore(draft: Draft, code: FindingCode): string {
  const { from, to } = draft.line;
  const text = draft.text.slice(from, to).trimEnd();
  const nodes = draft.nodes.filter((node) => node.from < to && node.to >= to);
  const isCommented = nodes.some(({ name }) => name === 'Comment');
  const isInString = nodes.some((node) => node.name.endsWith('String') && node.to > to);
  const canTakeOne = isCommented || (text !== '' && !text.endsWith('\\') && !isInString);
  declineUnless(canTakeOne && text.length < LONGEST_LINE - 100, 'the line cannot take a comment');
  const existing = isCommented ? COMMENT.exec(text) : null;
  if (existing) {
    const [, opening, list] = existing;
    const codes = list.split(',').map((each) => each.trim());
    declineUnless(!codes.includes(code), 'it is ignored already');
    const start = from + existing.index + opening.length;
    draft.replace(
      { from: start, to: start + list.length },
      [...codes, code].filter(Boolean).join(', '),
    );
  } else draft.insert(from + text.length, `  # attnscope: ignore[${code}]`);
  return `Ignore ${code} on this line`;
}
