import type { JSX } from 'preact';
import { shortPlace } from '../extension/model/format';
import type { FindingCode, Place } from '../extension/protocol/report';
import { isInEditor, send } from './host';
import './toolkit';

export function LineLink({ place: { file, line } }: { place: Place }): JSX.Element {
  const reveal = (event: Event): void => {
    event.stopPropagation();
    send({ type: 'reveal', place: { file, line } });
  };
  if (!isInEditor) return <span title={file}>{shortPlace({ file, line })}</span>;
  return (
    <vscode-link href="#" onClick={reveal}>
      {shortPlace({ file, line })}
    </vscode-link>
  );
}

export function DocsLink({ code }: { code: FindingCode }): JSX.Element | null {
  const open = (): void => {
    send({ type: 'open-docs', code });
  };
  return isInEditor ? (
    <vscode-link href="#" class="explain" onClick={open}>
      What this means
    </vscode-link>
  ) : null;
}
