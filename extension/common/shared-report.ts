/** Where an HTML report keeps its data. */
import type { Pictures } from '../protocol/pictures';

export const DATA_ELEMENT = 'report-data';

/** A head has one matrix, from which the page cuts the part that it shows. */
export function pictureKey(kind: keyof Pictures, request: object): string {
  const { call, sample, head, backend, layout } = request as Record<string, number | string>;
  return [kind, call, sample, head, backend, layout].join();
}
