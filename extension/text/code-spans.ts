/** Finds the code and the numbers in a sentence, which messages do not mark. */

export interface Span {
  kind: 'text' | 'code' | 'number';
  text: string;
}

/** A flag, a dotted or underscored name, or a name that is called, indexed or assigned. */
const CODE =
  /(?<![\w.-])(?:--[a-z][\w-]*|[~.-]?[A-Za-z_]\w*(?:\.\w+)*(?=[([]|=[^\s=])|\.?[A-Za-z_]\w*(?:\.\w+)+|[A-Za-z]*_\w*)/y;
/** What a browser might break: at the sign of an exponent, or after a minus. */
const NUMBER = /(?<![\w.])(?:-?\d[\d.]*e[-+]?\d+|-\d+(?:\.\d+)?|-[iI]nf\b)[%×]?/y;
const VALUE = /=(?:-?[\w.]*\w(?:(?<=\de)-\d+)?|(?=[([{])|"[^"]*"|'[^']*')/y;
const MEMBER = /\.[A-Za-z_]\w*/y;
const CLOSERS: Partial<Record<string, string>> = { '(': ')', '[': ']', '{': '}' };

export function spansOf(sentence: string): Span[] {
  const spans: Span[] = [];
  const endOf = (pattern: RegExp, at: number): number | undefined => {
    pattern.lastIndex = at;
    return pattern.test(sentence) ? pattern.lastIndex : undefined;
  };
  let plainFrom = 0;
  for (let at = 0; at < sentence.length; at++) {
    const name = endOf(CODE, at);
    let end = name ?? endOf(NUMBER, at);
    if (end === undefined) continue;
    for (let next = name; next !== undefined;) {
      end = next;
      next = pastBrackets(sentence, end) ?? endOf(MEMBER, end) ?? endOf(VALUE, end);
    }
    spans.push({ kind: 'text', text: sentence.slice(plainFrom, at) });
    spans.push({ kind: name === undefined ? 'number' : 'code', text: sentence.slice(at, end) });
    [plainFrom, at] = [end, end - 1];
  }
  spans.push({ kind: 'text', text: sentence.slice(plainFrom) });
  return spans.filter(({ text }) => text);
}

function pastBrackets(text: string, start: number): number | undefined {
  const [open, close] = [text[start], CLOSERS[text[start]]];
  for (let at = start, depth = 0; close && at < text.length; at++) {
    depth += Number(text[at] === open) - Number(text[at] === close);
    if (depth === 0) return at + 1;
  }
  return undefined;
}
