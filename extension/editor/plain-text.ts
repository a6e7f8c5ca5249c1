/**
 * Lens titles turn `$(name)` into an icon, and notifications turn `[text](command:…)` into a link.
 * A zero-width space keeps a script's words from doing either.
 */
export function plainText(text: string): string {
  return text.replace(/([$\]])\(/g, '$1\u200b(');
}
