/** What an HTML report carries beside the page's code: gzipped JSON, in base64. */
import type { Pictures } from './pictures';
import type { Content } from './webview-messages';

export const DATA_ELEMENT = 'report-data';

export interface SharedReport {
  content: Content;
  /** By `pictureKey`. */
  pictures: Record<string, Pictures[keyof Pictures]['picture']>;
}

/** A head has one matrix, from which the page cuts the part that it shows. */
export function pictureKey(kind: keyof Pictures, request: object): string {
  const { call, sample, head, backend, layout } = request as Record<string, number | string>;
  return [kind, call, sample, head, backend, layout].join();
}
