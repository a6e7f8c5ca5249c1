/** All that a script takes from a capture goes through these, so that none of it is ever code. */

const WIDTH = 100;

/** Python ends a line at more than a newline, and an editor may show more as the end of one. */
export function comment(text: string): string[] {
  const words = text.replace(/[\p{C}\p{Z}]+/gu, ' ').trim();
  const line = new RegExp(`\\S.{0,${WIDTH - 3}}(?= |$)|\\S{${WIDTH - 2}}`, 'gu');
  return (words.match(line) ?? []).map((each) => `# ${each}`);
}

/** As far as a message has only plain words: the numbers in it change from release to release. */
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
