import { Accumulator } from '../accumulator';
import {
  type Bias,
  type Head,
  type Kernels,
  MEASURES,
  type Replay,
  type Statistics,
  type View,
} from '../attention';
import { staysInFloat32 } from '../range';
import { referenceStatistics, replayReference } from '../reference';
import { Batch } from './batch';
import { Buffers } from './buffers';
import { measureBatch, replayBatch } from './passes';
import { Pipelines } from './pipelines';
import { LARGEST_BUFFER, LARGEST_DIM, planFor, type Tiling, tilingFor } from './tiling';

/** The shaders hold key positions in float32. */
const LONGEST = 2 ** 24;
const SCORE_GRADIENT = MEASURES.indexOf('scoreGradient');

/**
 * Tiled float32 attention in WGSL. A head outside its range, or too large for the device's memory,
 * goes to the reference. Any other failure of the device is thrown.
 */
export class GpuKernels implements Kernels {
  readonly pipelines: Pipelines;
  headsOnGpu = 0;
  tilesComputed = 0;
  /** What went wrong on the device, and what was done about it. */
  readonly incidents = new Set<string>();
  private readonly buffers: Buffers;
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly device: GPUDevice,
    tiling: Tiling = tilingFor(device),
  ) {
    this.pipelines = new Pipelines(device, tiling);
    this.buffers = new Buffers(device);
  }

  /** Compiles what a replay of this width needs. Software drivers wait for a dispatch to do it. */
  async prepare(width: number): Promise<void> {
    const [one, row] = [Float32Array.of(1), new Float32Array(width)];
    const sizes = { queries: 1, keys: 1, headDim: width, valueDim: 1 };
    const head = { ...sizes, scale: 1, causal: false, q: row, k: row, v: one, gradOut: one };
    if (suitsShaders(head)) await this.inBatches([head], 'replay', replayBatch);
  }

  async replay(heads: Head[]): Promise<Replay[]> {
    const replays = new Map<Head, Replay>();
    for (const alike of byShape(heads.filter(suitsShaders))) {
      const replayed = await this.inBatches(alike, 'replay', replayBatch);
      for (const [index, replay] of replayed.entries()) {
        if (await this.addBiasGradient(alike[index], replay)) replays.set(alike[index], replay);
      }
    }
    this.headsOnGpu += replays.size;
    return heads.map((head) => replays.get(head) ?? replayReference(head));
  }

  async statistics(head: Head, view: View): Promise<Statistics> {
    const accumulator =
      suitsShaders(head) && (await this.measure(head, view, () => new Accumulator(view)));
    return accumulator || referenceStatistics(head, view);
  }

  /** Returns false if the device had no room for it. */
  private async addBiasGradient(head: Head, { gradients }: Replay): Promise<boolean> {
    const { bias, queries, keys } = head;
    if (!gradients || !bias?.wantsGradient) return true;
    const cells = {
      queries: { start: 0, end: queries, bin: 1 },
      keys: { start: 0, end: keys, bin: 1 },
    };
    gradients.dbias = (await this.measure(head, cells, () => new BiasGradient(bias)))?.values;
    return gradients.dbias !== undefined;
  }

  private async measure<T extends Pick<Accumulator, 'add'>>(
    head: Head,
    view: View,
    start: () => T,
  ): Promise<T | undefined> {
    const { tile, lanes } = this.pipelines.tiling;
    const accumulators = await this.inBatches([head], 'statistics', async (batch) => {
      const accumulator = start();
      await measureBatch(batch, view, tile / lanes, accumulator);
      return [accumulator];
    });
    return accumulators.at(0);
  }

  /** A result for each head, as far as memory allowed. */
  private async inBatches<T>(
    heads: Head[],
    purpose: 'replay' | 'statistics',
    work: (batch: Batch, heads: Head[]) => Promise<T[]>,
  ): Promise<T[]> {
    const { maxStorageBufferBindingSize, maxComputeWorkgroupsPerDimension } = this.device.limits;
    const limits = {
      bufferBytes: Math.min(LARGEST_BUFFER, maxStorageBufferBindingSize),
      groups: maxComputeWorkgroupsPerDimension,
    };
    let results: T[] = [];
    while (results.length < heads.length) {
      const plan = planFor(heads, this.pipelines.tiling, limits, purpose);
      if (!plan) {
        this.incidents.add('heads that did not fit in its memory were replayed on the CPU');
        break;
      }
      const some = heads.slice(results.length, results.length + plan.heads);
      const done = await this.inTurn(some, plan.side, work);
      if (done) {
        results = results.concat(done);
      } else {
        this.incidents.add('it ran out of memory, so the replay was retried in smaller parts');
        limits.bufferBytes = plan.bufferBytes / 2;
      }
    }
    return results;
  }

  /** Error scopes are a stack, so batches must not overlap. */
  private inTurn<T>(
    heads: Head[],
    side: number,
    work: (batch: Batch, heads: Head[]) => Promise<T>,
  ): Promise<T | undefined> {
    const result = this.turn.then(() => this.checked(heads, side, work));
    this.turn = result.catch(() => undefined);
    return result;
  }

  /** WebGPU skips invalid work silently, which would read back as zeros. Undefined: out of memory. */
  private async checked<T>(
    heads: Head[],
    side: number,
    work: (batch: Batch, heads: Head[]) => Promise<T>,
  ): Promise<T | undefined> {
    const { device, buffers } = this;
    const run = async (): Promise<T> => {
      const batch = new Batch(this.pipelines, buffers, heads, side);
      const result = await work(batch, heads);
      this.tilesComputed += batch.tilesComputed;
      return result;
    };
    device.pushErrorScope('out-of-memory');
    device.pushErrorScope('validation');
    const outcome = run();
    await Promise.allSettled([outcome]);
    const [invalid, noMemory] = await Promise.all([device.popErrorScope(), device.popErrorScope()]);
    buffers.takeBack({ keep: !invalid && !noMemory });
    if (noMemory) return undefined;
    if (invalid) throw new Error(invalid.message);
    return outcome;
  }
}

class BiasGradient {
  readonly values: Float64Array;

  constructor(private readonly bias: Bias) {
    this.values = new Float64Array(bias.values.length);
  }

  add(query: number, key: number, run: ArrayLike<number>): void {
    this.values[query * this.bias.rowStride + key] += run[SCORE_GRADIENT];
  }
}

function suitsShaders(head: Head): boolean {
  return (
    Math.max(head.headDim, head.valueDim) <= LARGEST_DIM &&
    head.queries + head.keys <= LONGEST &&
    staysInFloat32(head)
  );
}

/** Heads that can share a dispatch. */
function byShape(heads: Head[]): Iterable<Head[]> {
  const groups = new Map<string, Head[]>();
  for (const head of heads) {
    const { queries, keys, headDim, valueDim, scale, softCap, dropout, gradOut } = head;
    const shape = [
      queries,
      keys,
      headDim,
      valueDim,
      scale,
      softCap,
      dropout?.probability,
      !gradOut,
    ].join();
    const group = groups.get(shape) ?? [];
    group.push(head);
    groups.set(shape, group);
  }
  return groups.values();
}
