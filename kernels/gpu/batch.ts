/** Heads of one shape on the device: all their keys, and one band of their queries at a time. */
import type { Head, Range, Replay } from '../attention';
import type { Buffers } from './buffers';
import { Layout, QUERY_FLOATS } from './layout';
import { Masks, overlap } from './masks';
import type { Pipelines } from './pipelines';
import type { Pass } from './shaders';
import { bandsOf, blocksIn, tilesIn, widthFor } from './tiling';

const REGION_BYTES = 48;

interface Band extends Range {
  inputs: GPUBuffer;
  results: GPUBuffer;
}

interface Extras {
  /** Takes the place of the band's results. */
  into?: GPUBuffer;
  run?: number;
  wantedKeys?: Range;
}

export class Batch {
  readonly tile: number;
  private readonly layout: Layout;
  private readonly masks: Masks;
  private readonly uniform: GPUBuffer;
  private readonly masksBuffer: GPUBuffer;
  private readonly queryFacts: GPUBuffer;
  private readonly queries: Band;
  readonly keyBands: Band[];
  private masksHeld = '';
  private readonly inFlight: Promise<unknown>[] = [];
  /** Over all passes. */
  tilesComputed = 0;

  constructor(
    private readonly pipelines: Pipelines,
    readonly buffers: Buffers,
    private readonly heads: Head[],
    readonly side: number,
  ) {
    const [head] = heads;
    this.tile = pipelines.tiling.tile;
    const layout = (this.layout = new Layout(head, this.tile));
    const allocate = (band: Range): Band => {
      const bytes = 4 * heads.length * layout.resultLength(band);
      return { ...band, inputs: buffers.storage(2 * bytes), results: buffers.zeros(bytes) };
    };
    this.queries = allocate({ start: 0, end: Math.min(side, head.queries) });
    this.keyBands = bandsOf({ start: 0, end: head.keys }, side).map(allocate);
    this.masks = new Masks(heads, this.tile, { queries: this.queries, keys: this.keyBands[0] });
    this.masksBuffer = buffers.storage(this.masks.byteLength);
    this.queryFacts = buffers.storage(
      4 * QUERY_FLOATS * heads.length * layout.paddedRows(this.queries),
    );
    this.uniform = buffers.uniform(REGION_BYTES);
    for (const band of this.keyBands) {
      buffers.write(band.inputs, (packed) => {
        layout.packInputs(
          heads.map(({ k, v }) => [k, v]),
          band,
          packed,
        );
      });
    }
  }

  /** Moves on to a band of queries, and runs its forward pass. */
  async forward(band: Range): Promise<void> {
    const { heads, layout, buffers } = this;
    Object.assign(this.queries, band);
    buffers.write(this.queries.inputs, (packed) => {
      layout.packInputs(
        heads.map(({ q, gradOut }) => [q, gradOut]),
        band,
        packed,
      );
    });
    buffers.write(this.queryFacts, (packed) => {
      layout.packQueries(heads, band, packed);
    });
    for (const keys of this.keyBands) await this.onRegion(['forward'], keys);
    await this.submit('finish', this.keyBands[0], {});
  }

  /** Returns whether there was anything to compute. */
  async onRegion(passes: Pass[], keys: Band, extras: Extras = {}): Promise<boolean> {
    const { wantedKeys = keys } = extras;
    if (!overlap(keys, wantedKeys)) return false;
    const wanted = [this.queries.start, keys.start, wantedKeys.start, wantedKeys.end].join();
    if (this.masksHeld !== wanted) {
      const packed = this.masks.pack({ queries: this.queries, keys }, wantedKeys);
      this.pipelines.device.queue.writeBuffer(this.masksBuffer, 0, packed);
      this.masksHeld = wanted;
    }
    if (this.masks.liveTiles === 0) return false;
    for (const pass of passes) await this.submit(pass, keys, extras);
    this.tilesComputed += passes.length * this.masks.liveTiles;
    return true;
  }

  readQueryBand(replays: Replay[]): Promise<void> {
    const { layout, queries } = this;
    return this.buffers.drain([
      [
        queries.results,
        (packed) => {
          layout.unpackResults(
            packed,
            queries,
            replays.map(({ gradients, out }) => [gradients?.dq, out]),
          );
        },
      ],
      [
        this.queryFacts,
        (packed) => {
          layout.unpackQueries(packed, queries, replays);
        },
      ],
    ]);
  }

  async readKeyBands(replays: Replay[]): Promise<void> {
    for (const band of this.keyBands) {
      const unpack = (packed: Float32Array): void => {
        this.layout.unpackResults(
          packed,
          band,
          replays.map(({ gradients }) => [gradients?.dk, gradients?.dv]),
        );
      };
      await this.buffers.drain([[band.results, unpack]]);
    }
  }

  private async submit(pass: Pass, keys: Band, { into, run = 1 }: Extras): Promise<void> {
    const { device, bindings } = this.pipelines;
    const pipeline = await this.pipelines.get(pass, widthFor(this.heads[0]));
    const [own, other] = pass === 'backwardKeys' ? [keys, this.queries] : [this.queries, keys];
    const bound = [
      this.uniform,
      own.inputs,
      other.inputs,
      this.queryFacts,
      this.masksBuffer,
      into ?? own.results,
    ];
    const entries = bound.map((buffer, binding) => ({ binding, resource: { buffer } }));
    device.queue.writeBuffer(this.uniform, 0, this.encodeRegion(keys, run));
    const encoder = device.createCommandEncoder();
    const compute = encoder.beginComputePass();
    compute.setPipeline(pipeline);
    compute.setBindGroup(0, device.createBindGroup({ layout: bindings, entries }));
    compute.dispatchWorkgroups(tilesIn(own, this.tile), this.heads.length);
    compute.end();
    device.queue.submit([encoder.finish()]);
    // A short queue keeps the device busy, and uploads from piling up behind it.
    // A failure shows when the results are read.
    this.inFlight.push(device.queue.onSubmittedWorkDone().catch(() => undefined));
    if (this.inFlight.length > 4) await this.inFlight.shift();
  }

  /** The `Region` struct of common.wgsl. */
  private encodeRegion(keys: Range, run: number): ArrayBuffer {
    const [{ headDim, valueDim, dropout, scale, softCap = 0 }] = this.heads;
    const integers = [
      ...[tilesIn(this.queries, this.tile), tilesIn(keys, this.tile), keys.start],
      ...[blocksIn(headDim), blocksIn(valueDim), dropout ? 1 : 0, run, 0],
    ];
    const bytes = new ArrayBuffer(REGION_BYTES);
    new Uint32Array(bytes).set(integers);
    new Float32Array(bytes).set(
      [scale, softCap, 1 / (1 - (dropout?.probability ?? 0))],
      integers.length,
    );
    return bytes;
  }
}
