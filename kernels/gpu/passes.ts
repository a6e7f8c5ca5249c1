/** The order in which a batch's passes run, for a replay and for statistics. */
import type { Accumulator } from '../accumulator';
import { type Head, MEASURES, type Replay, type View } from '../attention';
import type { Batch } from './batch';
import { HIDDEN, LOWEST_VISIBLE } from './masks';
import { bandsOf, tilesIn } from './tiling';

export async function replayBatch(batch: Batch, heads: Head[]): Promise<Replay[]> {
  const [{ queries, valueDim, q, k, v, gradOut }] = heads;
  const replays = heads.map((): Replay => ({
    out: new Float32Array(queries * valueDim),
    rowMax: new Float32Array(queries),
    rowSum: new Float32Array(queries),
    gradients: gradOut && {
      dq: new Float32Array(q.length),
      dk: new Float32Array(k.length),
      dv: new Float32Array(v.length),
    },
  }));
  for (const band of bandsOf({ start: 0, end: queries }, batch.side)) {
    await batch.forward(band);
    for (const keys of gradOut ? batch.keyBands : []) {
      await batch.onRegion(['backwardQueries', 'backwardKeys'], keys);
    }
    await batch.readQueryBand(replays);
  }
  if (gradOut) await batch.readKeyBands(replays);
  for (const { rowMax } of replays) rowMax.set(rowMax.map(restoreLowest));
  return replays;
}

/** Passes every run of keys that has a visible key to `accumulator`. The batch has one head. */
export async function measureBatch(
  batch: Batch,
  view: View,
  longestRun: number,
  accumulator: Pick<Accumulator, 'add'>,
): Promise<void> {
  const { tile, side, buffers, keyBands } = batch;
  const run = Math.min(view.keys.bin, longestRun);
  const bands = bandsOf(view.queries, side);
  const cells = tile ** 2 * tilesIn(bands[0], tile) * tilesIn(keyBands[0], tile);
  const into = buffers.zeros((4 * MEASURES.length * cells) / run);
  const measures = new Float64Array(MEASURES.length);

  for (const band of bands) {
    await batch.forward(band);
    for (const keys of keyBands) {
      const runs = (tile * tilesIn(keys, tile)) / run;
      const read = (packed: Float32Array): void => {
        for (let row = 0; row < band.end - band.start; row++) {
          for (let index = 0; index < runs; index++) {
            const at = 4 * MEASURES.length * ((row >> 2) * runs + index) + (row & 3);
            for (let field = 0; field < MEASURES.length; field++)
              measures[field] = packed[at + 4 * field];
            if (measures[MEASURES.length - 1] === 0) continue;
            measures[0] = restoreLowest(measures[0]);
            accumulator.add(band.start + row, keys.start + index * run, measures);
          }
        }
      };
      if (await batch.onRegion(['statistics'], keys, { into, run, wantedKeys: view.keys })) {
        await buffers.drain([[into, read]]);
      }
    }
  }
}

function restoreLowest(score: number): number {
  return score === LOWEST_VISIBLE ? HIDDEN : score;
}
