/** The statistics of a batch of one head. */
import type { Accumulator } from '../accumulator';
import { type Binned, MEASURES } from '../attention';
import { type Batch, wasInRange } from './batch';
import type { Prefix } from './device-queue';
import { restoreLowest } from './masks';
import type { Tile } from './tiles';

export type Sink = Pick<Accumulator, 'add'>;

/** Passes `sink` every run of keys that has a visible key. False: the head was out of range. */
export async function measureBatch(batch: Batch, keys: Binned, sink: Sink): Promise<boolean> {
  const { queue, tiling, layout } = batch;
  const run = Math.min(keys.bin, tiling.tile);
  const perTile = (MEASURES.length * tiling.tile ** 2) / run;
  const sizes: Prefix = ['results', layout.sizes];
  const isInRange = ([results]: Float32Array[]): boolean => wasInRange(layout.placed[0], results);

  for (const strips of batch.submissions(perTile)) {
    const tiles = batch
      .softmax(strips)
      .flat()
      .filter((tile) => tile.keys.start < keys.end && keys.start < tile.keys.end);
    const floats = tiles.length * perTile;
    queue.buffers.get('measures', floats);
    const records = tiles.map(({ record }, at) => queue.table.add([record, run, at * perTile]));
    queue.dispatch('statistics', ['cells', 'results', 'measures'], records);
    batch.tilesComputed += tiles.length;
    const goesOn = await queue.submitAndRead([sizes, ['measures', floats]], (contents) => {
      if (!isInRange(contents)) return false;
      tiles.forEach((tile, at) => {
        addRuns(sink, tile, { run, size: tiling.tile }, contents[1].subarray(at * perTile));
      });
      return true;
    });
    if (!goesOn) return false;
  }
  // With no tile to compute, the range check has not been sent yet.
  return batch.tilesComputed > 0 || queue.submitAndRead([sizes], isInRange);
}

function addRuns(
  sink: Sink,
  { queries, keys }: Tile,
  { run, size }: Record<'run' | 'size', number>,
  packed: Float32Array,
): void {
  const measures = new Float64Array(MEASURES.length);
  for (let query = queries.start; query < queries.end; query++) {
    let at = query - queries.start;
    for (let key = keys.start; key < keys.end; key += run) {
      for (let field = 0; field < MEASURES.length; field++, at += size)
        measures[field] = packed[at];
      if (measures[MEASURES.length - 1] === 0) continue;
      measures[0] = restoreLowest(measures[0]);
      sink.add(query, key, measures);
    }
  }
}
