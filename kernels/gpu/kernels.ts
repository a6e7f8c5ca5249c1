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
import { isBiasInRange } from '../range';
import { referenceStatistics, replayReference } from '../reference';
import { Batch } from './batch';
import { DeviceQueue } from './device-queue';
import { floatsOf, type Job } from './layout';
import { measureBatch, type Sink } from './measure';
import { Pipelines } from './pipelines';
import { replayBatch } from './replay';
import { type Tiling, tilingFor } from './tiling';

/** The floats that a buffer grows to, unless one head or one strip of tiles needs more. */
const ROOM = { usual: 2 ** 22, least: 2 ** 12 };
/** Keeps a strip's work under a display's watchdog, and its loops under llvmpipe's limit. */
const LARGEST_BUFFER = 2 ** 29;
const NO_ROOM = 'heads that did not fit in its memory were replayed on the CPU';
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
  private readonly queue: DeviceQueue;
  private readonly largestBuffer: number;

  constructor(device: GPUDevice, tiling: Tiling = tilingFor(device)) {
    this.pipelines = new Pipelines(device, tiling);
    this.queue = new DeviceQueue(this.pipelines);
    const { maxStorageBufferBindingSize, maxBufferSize } = device.limits;
    this.largestBuffer = Math.min(LARGEST_BUFFER, maxStorageBufferBindingSize, maxBufferSize);
  }

  /** Compiles what any replay needs. Software drivers wait for a dispatch to do it. */
  async prepare(): Promise<void> {
    const one = Float32Array.of(1);
    const sizes = { queries: 1, keys: 1, headDim: 1, valueDim: 1 };
    const head = { ...sizes, scale: 1, causal: false, q: one, k: one, v: one, gradOut: one };
    await this.inBatches([wholeOf(head)], replayBatch);
  }

  async replay(heads: Head[]): Promise<Replay[]> {
    const jobs = heads.map(wholeOf);
    const replayed = await this.inBatches(jobs, replayBatch);
    const replays: Replay[] = [];
    for (const job of jobs) {
      const replay = replayed.get(job);
      const isWhole = replay !== undefined && (await this.addBiasGradient(job.head, replay));
      this.headsOnGpu += Number(isWhole);
      replays.push(isWhole ? replay : replayReference(job.head));
    }
    return replays;
  }

  async statistics(head: Head, view: View): Promise<Statistics> {
    const accumulator = await this.measure(head, view, () => new Accumulator(view));
    return accumulator ?? referenceStatistics(head, view);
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

  private async measure<T extends Sink>(
    head: Head,
    { queries, keys }: View,
    start: () => T,
  ): Promise<T | undefined> {
    const job = { head, queries };
    const measured = await this.inBatches([job], async (batch) => {
      const sink = start();
      return [(await measureBatch(batch, keys, sink)) ? sink : undefined];
    });
    return measured.get(job);
  }

  /** A result for each job that is in range, as far as memory allowed. */
  private async inBatches<T>(
    all: Job[],
    work: (batch: Batch) => Promise<(T | undefined)[]>,
  ): Promise<Map<Job, T | undefined>> {
    const results = new Map<Job, T | undefined>();
    const attempt = async (jobs: Job[], room: number): Promise<void> => {
      for (const some of batchesOf(jobs, room)) {
        const done = await this.inBatch(some, room, work);
        if (done) {
          some.forEach((job, index) => results.set(job, done[index]));
        } else if (room > ROOM.least) {
          this.incidents.add('it ran out of memory, so the replay was retried in smaller parts');
          await attempt(some, room / 4);
        } else {
          this.incidents.add(NO_ROOM);
        }
      }
    };
    const fitting = all.filter((job) => this.fitsBuffers(job));
    if (fitting.length < all.length) this.incidents.add(NO_ROOM);
    await attempt(fitting.filter(suitsShaders), ROOM.usual);
    return results;
  }

  /** A strip's largest buffer has its cells' five measures. */
  private fitsBuffers(job: Job): boolean {
    const { tile } = this.pipelines.tiling;
    const strip = MEASURES.length * tile * (job.head.keys + tile);
    return 4 * Math.max(floatsOf(job), strip) <= this.largestBuffer;
  }

  /** Undefined: out of memory. */
  private inBatch<T>(
    jobs: Job[],
    room: number,
    work: (batch: Batch) => Promise<T>,
  ): Promise<T | undefined> {
    return this.queue.inTurn(async () => {
      const batch = new Batch(this.queue, jobs, room);
      const result = await work(batch);
      this.tilesComputed += batch.tilesComputed;
      return result;
    });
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

/** The sizes of its matrices are checked on the device. */
function suitsShaders({ head: { headDim, valueDim, bias } }: Job): boolean {
  return headDim > 0 && valueDim > 0 && (!bias || isBiasInRange(bias.values));
}

function wholeOf(head: Head): Job {
  return { head, queries: { start: 0, end: head.queries } };
}

/** Groups of at most `room` floats, or else of one job. */
function batchesOf(jobs: Job[], room: number): Job[][] {
  const batches: Job[][] = [];
  let floats = Infinity;
  for (const job of jobs) {
    floats += floatsOf(job);
    if (floats > room) {
      batches.push([]);
      floats = floatsOf(job);
    }
    batches[batches.length - 1].push(job);
  }
  return batches;
}
