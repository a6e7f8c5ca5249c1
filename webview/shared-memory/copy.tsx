import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { Button } from '../controls';
import { send } from '../host';

/** Code to paste, with its button. */
export function Copy({ text }: { text: string }): JSX.Element {
  const [copied, setCopied] = useState<string>();
  const copy = (): void => {
    send({ type: 'copy', text });
    setCopied(text);
  };
  return (
    <div class="pasteable">
      <code>{text}</code>
      <Button title="Copy to the clipboard" onClick={copy}>
        {copied === text ? 'Copied' : 'Copy'}
      </Button>
    </div>
  );
}
