import type { JSX } from 'preact';
import { spansOf } from '../extension/text/code-spans';

/** A message, with its code in the editor's font and each number on one line. */
export function Prose({ text }: { text: string }): JSX.Element {
  return (
    <>
      {spansOf(text).map((span) => {
        if (span.kind === 'code') return <code>{span.text}</code>;
        return span.kind === 'number' ? <span class="unbroken">{span.text}</span> : span.text;
      })}
    </>
  );
}
