import type { Finding } from '../protocol/report';

/** A running watch repeats its findings. The filter passes each error or warning only once. */
export function alertFilter(): (finding: Finding) => boolean {
  const said = new Set<string>();
  return ({ code, severity, file, line }) => {
    const key = JSON.stringify([code, severity, file, line]);
    const isNew = !said.has(key);
    said.add(key);
    return isNew && severity !== 'note';
  };
}
