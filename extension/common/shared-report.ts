/** Where an HTML report keeps its data. */
import type { Pictures } from '../protocol/pictures';

export const DATA_ELEMENT = 'report-data';

/** The key leaves out the zoom: a report stores one matrix per head, and the page crops it. */
export function pictureKey(kind: keyof Pictures, request: object): string {
  const { call, sample, head, backend, layout } = request as Record<string, number | string>;
  if ('sites' in request) return [kind, (request.sites as number[])[0]].join();
  return [kind, call, sample, head, backend, layout].join();
}
