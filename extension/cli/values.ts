/** Parsers for the values of options. */
import { InvalidArgumentError } from 'commander';

export function positiveInteger(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text))
    throw new InvalidArgumentError('Give a whole number, 1 or more.');
  return Number(text);
}

export function numberWhere(
  isValid: (value: number) => boolean,
  wanted: string,
): (text: string) => number {
  return (text) => {
    const value = text.trim() ? Number(text) : NaN;
    if (Number.isFinite(value) && isValid(value)) return value;
    throw new InvalidArgumentError(`Give ${wanted}.`);
  };
}

export const anyNumber = numberWhere(() => true, 'a number');
export const positiveNumber = numberWhere((value) => value > 0, 'a number above 0');
export const callNumber = numberWhere(
  (id) => Number.isInteger(id) && id >= 0,
  'a whole number from 0 on',
);

/** Requires the extension, or `--html train.py` would overwrite the script. */
export function htmlFile(text: string): string {
  if (/\.html?$/i.test(text)) return text;
  throw new InvalidArgumentError('Give a file whose name ends in .html.');
}

/** As in flash-attn, -1 leaves a side open. */
export function windowSides(text: string): { before: number; after: number } {
  const sides = /^\s*(-1|\d{1,9})\s*,\s*(-1|\d{1,9})\s*$/.exec(text)?.slice(1).map(Number);
  if (!sides)
    throw new InvalidArgumentError(
      'Give the keys seen before and after the diagonal, as in 256,0.',
    );
  const [before, after] = sides.map((keys) => (keys < 0 ? Number.MAX_SAFE_INTEGER : keys));
  return { before, after };
}
