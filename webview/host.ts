import type { FromWebview, ToWebview } from '../extension/protocol/webview-messages';

declare function acquireVsCodeApi(): { postMessage(message: FromWebview): void };

const api = acquireVsCodeApi();

export function send(message: FromWebview): void {
  api.postMessage(message);
}

/** Returns the function that stops listening. */
export function listen(listener: (message: ToWebview) => void): () => void {
  const onMessage = ({ data }: MessageEvent<ToWebview>): void => {
    listener(data);
  };
  window.addEventListener('message', onMessage);
  return () => {
    window.removeEventListener('message', onMessage);
  };
}
