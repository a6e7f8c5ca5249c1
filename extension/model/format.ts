/** Formats a number for a sentence: 4e8, 0.0625, 32. */
export function formatNumber(value: number, digits = 2): string {
  if (Number.isNaN(value)) return 'NaN';
  if (!Number.isFinite(value)) return value > 0 ? 'Inf' : '-Inf';
  const size = Math.abs(value);
  if (size !== 0 && (size >= 1e4 || size < 1e-3)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, 'e');
  }
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** A relative error, as a percentage until that stops being readable. */
export function formatError(relative: number): string {
  // JSON has no Infinity, so the largest number stands for it there.
  if (relative >= Number.MAX_VALUE) return '∞ (the true value is 0)';
  if (relative >= 10) return `${formatNumber(relative)}×`;
  return relative < 1e-4 ? formatNumber(relative) : `${formatNumber(relative * 100)}%`;
}

export function formatShape(shape: (number | string)[]): string {
  return `[${shape.join(', ')}]`;
}

/** As Python prints strides. */
export function tuple(values: number[]): string {
  return `(${values.join(', ')})`;
}

/** With every digit: 101,376. */
export function grouped(count: number): string {
  return count.toLocaleString('en');
}

export function counted(count: number, noun: string): string {
  return `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function listed(items: string[]): string {
  return new Intl.ListFormat('en-GB').format(items);
}

export function eitherOf(items: readonly string[]): string {
  return new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(items);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** "train.py:24". A capture's paths may come from any platform. */
export function shortPlace({ file, line }: { file: string; line: number }): string {
  return `${file.split(/[\\/]/).at(-1) ?? ''}:${line}`;
}

export function truncated(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}
