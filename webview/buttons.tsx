import type { JSX } from 'preact';
import type { PageButton } from '../extension/protocol/webview-messages';
import { send } from './host';
import './toolkit';

/** The editor says which there are, and does what they do. One on a finding's card stands out. */
export function Buttons({ buttons }: { buttons: PageButton[] }): JSX.Element | null {
  if (buttons.length === 0) return null;
  return (
    <div class="buttons">
      {buttons.map(({ name, text, title, finding }) => (
        <vscode-button
          key={name}
          title={title}
          appearance={finding === undefined ? 'secondary' : 'primary'}
          onClick={() => {
            send({ type: 'action', name });
          }}
        >
          {text}
        </vscode-button>
      ))}
    </div>
  );
}
