/** A Python string. `@` is escaped, since debugpy reads `@LINE@` in an expression as a new line. */
export function pythonString(text: string): string {
  return JSON.stringify(text).replaceAll('@', '\\x40');
}
