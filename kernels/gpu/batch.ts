/** Heads of any shapes on the device, and the passes that a replay and statistics share. */
import { staysInFloat32 } from '../range';
import type { DeviceQueue } from './device-queue';
import { type Job, type Layout, layoutOf, type Placed, ROLES } from './layout';
import { addDots } from './products';
import { type Strip, submissionsOf } from './strips';
import { addTiles, floatsPerTile, type Tile } from './tiles';
import { bandsOf, type Tiling } from './tiling';

/** Floats that one workgroup of range.wgsl reads. */
const STRETCH = 2 ** 13;

export class Batch {
  readonly layout: Layout;
  readonly tiling: Tiling;
  tilesComputed = 0;

  /** Uploads the inputs and queues their range check. Scratch buffers stay near `room` floats. */
  constructor(
    readonly queue: DeviceQueue,
    jobs: Job[],
    private readonly room: number,
  ) {
    const { device, tiling } = queue.pipelines;
    const layout = (this.layout = layoutOf(jobs));
    this.tiling = tiling;
    const inputs = queue.buffers.get('inputs', layout.inputs);
    queue.buffers.get('results', layout.results);
    queue.zero(['results', layout.results]);
    const stretches: number[] = [];
    for (const placed of layout.placed) {
      for (const { values, input, largest } of ROLES.map((role) => placed[role])) {
        if (!values) continue;
        const floats = values instanceof Float32Array ? values : new Float32Array(values);
        device.queue.writeBuffer(inputs, 4 * input, floats as Float32Array<ArrayBuffer>);
        for (const { start, end } of bandsOf({ start: input, end: input + values.length }, STRETCH))
          stretches.push(queue.table.add([start, end, largest]));
      }
    }
    queue.dispatch('range', ['inputs', 'results'], stretches);
  }

  /** `extraFloats` is what the caller needs for each tile, besides its cells. */
  submissions(extraFloats = 0): Iterable<Strip[]> {
    const { tile } = this.tiling;
    return submissionsOf(this.layout.placed, tile, this.room / (floatsPerTile(tile) + extraFloats));
  }

  /** Queues the passes that leave dot products in `cells`, and each query's softmax in `results`. */
  softmax(strips: Strip[]): Tile[][] {
    const { queue, tiling } = this;
    const tiles = addTiles(queue.table, tiling.tile, strips);
    const records = tiles.flat().map(({ record }) => record);
    queue.buffers.get('cells', records.length * floatsPerTile(tiling.tile));
    for (const round of addDots(queue.table, tiling, tiles)) {
      queue.dispatch('products', ['inputs', 'inputs', 'cells'], round);
    }
    queue.dispatch('tileSums', ['cells', 'results'], records);
    const firsts = tiles.map(([{ record }]) => record);
    queue.dispatch('rowSums', ['cells', 'results'], firsts);
    this.tilesComputed += records.length;
    return tiles;
  }
}

/** Whether a head's results can be trusted, by the sizes that range.wgsl left in `results`. */
export function wasInRange(placed: Placed, results: Float32Array): boolean {
  const [q, k, v, gradOut] = ROLES.map((role) => results[placed[role].largest]);
  return staysInFloat32(placed.head, { q, k, v, gradOut });
}
