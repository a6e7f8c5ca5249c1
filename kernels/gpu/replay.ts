/** A batch's forward and backward passes, with one read-back. */
import type { Replay } from '../attention';
import { type Batch, wasInRange } from './batch';
import type { Matrix, Placed } from './layout';
import { restoreLowest } from './masks';
import { addSums } from './products';

/** Undefined for a head that was out of range. */
export async function replayBatch(batch: Batch): Promise<(Replay | undefined)[]> {
  const { queue, tiling, layout } = batch;
  for (const strips of batch.submissions()) {
    // The last submission is left for the read-back to send.
    if (batch.tilesComputed > 0) await queue.submit();
    const tiles = batch.softmax(strips);
    const records = tiles.flat().map(({ record }) => record);
    queue.dispatch('weights', ['cells', 'results'], records);
    for (const round of addSums(queue.table, tiling, tiles)) {
      queue.dispatch('products', ['cells', 'inputs', 'results'], round);
    }
  }
  return queue.submitAndRead([['results', layout.results]], ([results]) =>
    layout.placed.map((each) => (wasInRange(each, results) ? replayOf(each, results) : undefined)),
  );
}

function replayOf({ head, softmax, q, k, v, gradOut }: Placed, results: Float32Array): Replay {
  const { queries, keys } = head;
  const resultLike = ({ result, width }: Matrix, rows: number): Float32Array =>
    results.slice(result, result + rows * width);
  return {
    out: resultLike(gradOut, queries),
    rowMax: results.subarray(softmax, softmax + queries).map(restoreLowest),
    rowSum: results.slice(softmax + queries, softmax + 2 * queries),
    gradients: head.gradOut && {
      dq: resultLike(q, queries),
      dk: resultLike(k, keys),
      dv: resultLike(v, keys),
    },
  };
}
