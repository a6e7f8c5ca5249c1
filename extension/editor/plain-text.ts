/**
 * Lens titles turn `$(name)` into an icon, and notifications turn `[text](command:…)` into a link.
 * A zero-width space keeps a script's words from doing either. Nor may they break or reorder the line.
 */
export function plainText(text: string): string {
  return text
    .replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, ' ')
    .replace(/([$\]])\(/g, '$1\u200b(');
}
