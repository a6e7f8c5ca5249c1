import type { JSX } from 'preact';
import type { PageButton } from '../extension/protocol/webview-messages';
import { send } from './host';
import './toolkit';

/** The editor supplies the buttons and runs their actions. One on a finding's card is primary. */
export function Buttons({ buttons }: { buttons: PageButton[] }): JSX.Element | null {
  if (buttons.length === 0) return null;
  return (
    <div class="buttons">
      {buttons.map(({ name, text, title, finding }) => (
        <vscode-button
          key={name}
          title={title}
          appearance={finding === undefined ? 'secondary' : 'primary'}
          onClick={({ detail: clicks }) => {
            // The second click of a double click may land on the button that took this one's place.
            if (clicks < 2) send({ type: 'action', name });
          }}
        >
          {text}
        </vscode-button>
      ))}
    </div>
  );
}
