/** State that outlasts its component, so that a picture keeps its place when the tab changes. */
import { createContext } from 'preact';
import { useContext, useState } from 'preact/hooks';

const kept = new Map<string, unknown>();

/** Names what the views inside it show. They must be keyed by it too. */
export const KeptScope = createContext('');

export function forgetKept(): void {
  kept.clear();
}

export function useKept<T>(name: string, initial: T): [T, (value: T) => void] {
  const key = `${useContext(KeptScope)} ${name}`;
  const [value, setValue] = useState(() => (kept.has(key) ? (kept.get(key) as T) : initial));
  const keep = (next: T): void => {
    kept.set(key, next);
    setValue(() => next);
  };
  return [value, keep];
}
