/** A few statements of a Python file as a file of their own, which is far quicker to parse. */

export interface Statement {
  offset: number;
  text: string;
  /** The offset of the outermost class that it is in. */
  inClass: number | undefined;
}

const quoted = (mark: string): string[] => [
  String.raw`${mark}{3}[^${mark}\\]*(?:(?:\\[^]|${mark}(?!${mark}{2}))[^${mark}\\]*)*${mark}{3}`,
  String.raw`${mark}[^${mark}\\\n]*(?:\\\r?[^][^${mark}\\\n]*)*${mark}`,
];
/** The tokens that decide whether a line break ends a statement. */
const TOKEN = new RegExp(
  [...quoted('"'), ...quoted("'"), String.raw`#.*|\\\r?\n|[()[\]{}\n]|$`].join('|'),
  'g',
);

/** Without comments and strings, except those with a brace, which may hold code. */
export function codeOf(text: string): string {
  return text.replace(TOKEN, (token) => (/^(#|["'][^{]*$)/.test(token) ? ' ' : token));
}

/** Python's logical lines, without comments that stand alone and without docstrings. */
export function statementsOf(source: string): Statement[] {
  const statements: Statement[] = [];
  let [start, depth] = [0, 0];
  let outerClass: { offset: number; indent: number } | undefined;
  for (const { 0: token, index } of source.matchAll(TOKEN)) {
    if (/^[([{]/.test(token)) depth++;
    else if (/^[)\]}]/.test(token)) depth = Math.max(0, depth - 1);
    if (token !== '' && (token !== '\n' || depth > 0)) continue;
    const text = source.slice(start, index).trimStart();
    const offset = index - text.length;
    const indent = offset - start;
    start = index + 1;
    if (/^(#|$|[rR]?("""|'''))/.test(text)) continue;
    if (outerClass && indent <= outerClass.indent) outerClass = undefined;
    if (/^class\s/.test(text)) outerClass ??= { offset, indent };
    statements.push({ offset, text, inClass: outerClass?.offset });
  }
  return statements;
}

export class Excerpt {
  readonly text: string = '';
  private readonly starts: { here: number; there: number }[] = [];

  /** Blocks are flattened, except that each class stays one, since `self` depends on it. */
  constructor(statements: Statement[]) {
    let openClass: number | undefined;
    for (const { offset, text, inClass } of statements) {
      if (inClass !== undefined) this.text += inClass === openClass ? ' ' : 'class _:\n ';
      openClass = inClass;
      this.starts.push({ here: this.text.length, there: offset });
      // A block's header needs a body, and an `elif` an `if`, on the same columns.
      const whole = text.replace(/^elif\b/, 'if  ').replace(/:\s*(#[^'"\n]*)?$/, ': pass');
      this.text += `${whole}\n`;
    }
  }

  offsetInSource(offset: number): number {
    const { here = 0, there = 0 } = this.starts.findLast((each) => each.here <= offset) ?? {};
    return there + offset - here;
  }
}
