/** Part of a whole matrix's picture, in the same tiles or in larger ones. */
import { severityOf } from '../../extension/model/matrix';
import type { MatrixPicture, Measure, View } from '../../extension/protocol/pictures';
import { packFloats, unpackFloats } from '../heatmap/cells';
import { byAxis } from '../matrix/viewport';

type Merge = (one: number, other: number) => number;

const sum: Merge = (one, other) => one + other;
const MERGES: Record<Measure, Merge> = {
  score: Math.max,
  scoreGradient: (one, other) => (severityOf(other) > severityOf(one) ? other : one),
  mass: sum,
  entropy: sum,
  visible: sum,
};

/** Undefined for tiles smaller than it has. `rows` stay those of the whole matrix. */
export function cutFrom(whole: MatrixPicture, view: View): MatrixPicture | undefined {
  const own = whole.view;
  if (view.queries.bin % own.queries.bin || view.keys.bin % own.keys.bin) return undefined;
  const count = byAxis((axis) => Math.ceil((view[axis].end - view[axis].start) / view[axis].bin));
  const ownColumns = Math.ceil(own.keys.end / own.keys.bin);
  const cut = (name: Measure): string => {
    const values = unpackFloats(whole.tiles[name]);
    const merged = new Float64Array(count.queries * count.keys);
    const isSet = new Uint8Array(merged.length);
    for (let query = view.queries.start; query < view.queries.end; query += own.queries.bin) {
      const row = Math.floor((query - view.queries.start) / view.queries.bin);
      for (let key = view.keys.start; key < view.keys.end; key += own.keys.bin) {
        const at = row * count.keys + Math.floor((key - view.keys.start) / view.keys.bin);
        const value = values[(query / own.queries.bin) * ownColumns + key / own.keys.bin];
        merged[at] = isSet[at] ? MERGES[name](merged[at], value) : value;
        isSet[at] = 1;
      }
    }
    return packFloats(merged);
  };
  const names = Object.keys(MERGES) as Measure[];
  const tiles = Object.fromEntries(names.map((name) => [name, cut(name)]));
  return { ...whole, view, tiles: tiles as MatrixPicture['tiles'] };
}
