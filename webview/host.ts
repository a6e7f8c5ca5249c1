/** The page's connection to its host: the editor, or the data in an HTML report. */
import type { FromWebview, ToWebview } from '../extension/protocol/webview-messages';
import { fileHost } from './standalone/file-host';

declare const acquireVsCodeApi: (() => { postMessage(message: FromWebview): void }) | undefined;

const listeners = new Set<(message: ToWebview) => void>();
const editor = typeof acquireVsCodeApi === 'function' ? acquireVsCodeApi() : undefined;

export const isInEditor = editor !== undefined;
export const send = editor ? editor.postMessage.bind(editor) : fileHost(deliver);

if (editor) {
  window.addEventListener('message', ({ data }: MessageEvent<ToWebview>) => {
    deliver(data);
  });
}

function deliver(message: ToWebview): void {
  for (const listener of [...listeners]) listener(message);
}

/** Returns the function that stops listening. */
export function listen(listener: (message: ToWebview) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}
