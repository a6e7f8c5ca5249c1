/** Everything from a capture passes through these helpers, so that it cannot inject code. */

const WIDTH = 100;

/** Python and editors treat several characters as line breaks, so all of those are replaced. */
export function comment(text: string): string[] {
  const words = text.replace(/[\p{C}\p{Z}]+/gu, ' ').trim();
  const line = new RegExp(`\\S.{0,${WIDTH - 3}}(?= |$)|\\S{${WIDTH - 2}}`, 'gu');
  return (words.match(line) ?? []).map((each) => `# ${each}`);
}

/** The start of a message, up to its first number or symbol, since those vary between releases. */
export function opening(message: string): string {
  return `"${
    /^[A-Za-z_:,\- ]*/
      .exec(message)?.[0]
      .slice(0, WIDTH / 2)
      .trimEnd() ?? ''
  }"`;
}

export function numbers(values: number[]): string {
  return `[${values.join(', ')}]`;
}

export function indented(lines: string[]): string[] {
  return lines.map((line) => line && `    ${line}`);
}

/** Leaves out the lines that do not apply. */
export function lines(...parts: (string | string[] | false | undefined)[]): string[] {
  return parts.flatMap((part) => (part === false || part === undefined ? [] : part));
}
