/** What one loop of a FlexAttention kernel keeps in shared memory, in the order of its text. */
import { ELEMENT_BYTES } from '../types';
import {
  conversionBytes,
  scatterBytes,
  transposeGradientBytes,
  transposeKeysBytes,
  transposeRowsBytes,
} from './conversions';
import { alignmentOf, isRagged, lanesOf, type Loop, readsInPlace, splitsColumns } from './loop';
import {
  imposesLayout,
  isPipelined,
  type Operand,
  operandsOf,
  pipelinedBytes,
  vectorOf,
} from './pipeline';
import type { Allocation, BufferName, Timeline } from './timeline';

const BARRIER_BYTES = 8;
const PRODUCTS: Record<Loop['result'], number> = { out: 2, dQ: 3, dKV: 4 };

/** Whether scores must pass through shared memory to be the left operand of the next product. */
function spillsScores(loop: Loop, dim: number): boolean {
  const { engine, triton, held, streamed, warps, element, capability } = loop;
  const isEarlyTf32 = element === 4 && triton < 3;
  switch (engine) {
    case 'fma':
      return true;
    case 'mma':
      return splitsColumns(loop, dim) || capability < 75 || isEarlyTf32;
    case 'wgmma':
      return isEarlyTf32;
    case 'tcgen05':
      return triton < 4;
    case 'mfma': {
      // Both products must use the same instruction, and from Triton 3.3 split the warps alike.
      const side = (columns: number): number => (Math.min(held, columns) < 32 ? 16 : 32);
      if (side(streamed) !== side(dim)) return true;
      return triton >= 3 && held < side(dim) * warps && held > side(dim);
    }
  }
}

/** Torch 2.8 and 2.9 share a ragged call's check of bounds with its loads, in their layout. */
function convertsBounds(loop: Loop): boolean {
  const { call, engine, triton, streamed } = loop;
  if (engine !== 'mma' || !isRagged(call) || (triton !== 4 && triton !== 5)) return false;
  if (!call.blockSize || call.isDynamic) return false;
  return call.captured.length > 0 || (triton === 5 && streamed >= lanesOf(loop));
}

class Steps {
  private readonly first: Operand;
  private readonly second: Operand;
  /** Blackwell's products then have barriers that outlast a step. */
  private readonly overlaps: boolean;

  constructor(
    private readonly timeline: Timeline,
    private readonly loop: Loop,
  ) {
    [this.first, this.second] = operandsOf(loop);
    this.overlaps = loop.engine === 'tcgen05' && loop.triton >= 4 && loop.stages > 1;
  }

  run(): void {
    const { result, call, engine, triton, element } = this.loop;
    const pipeline = this.fillPipeline();
    const isWidened = element > ELEMENT_BYTES[call.dtype];
    if (engine === 'mfma' && triton === 1 && result !== 'out') this.backwardWithCopies();
    else if (engine === 'mfma' || isWidened) this.oneAtATime();
    else if (result === 'out') this.forward();
    else if (readsInPlace(this.loop) && element === 4) this.backwardWithCopies();
    else this.backward();
    this.timeline.close(...pipeline.reverse());
  }

  private fillPipeline(): Allocation[] {
    const { timeline, loop, first, second } = this;
    const { result, call, engine, triton, streamed, stages } = loop;
    const side = (name: BufferName, bytes: number): Allocation =>
      timeline.open(name, bytes, alignmentOf(loop, bytes * (stages - 1), false), stages - 1);
    // The logsumexp of each query, and its sum of O times dO.
    const rowBytes = result === 'dKV' && engine !== 'mfma' && triton >= 3 ? 4 * streamed : 0;
    const barriers = this.overlaps ? 2 * BARRIER_BYTES * PRODUCTS[result] : 0;
    return [
      timeline.open('scratch', barriers, BARRIER_BYTES),
      this.open(first.name, streamed * first.dim, first.copies),
      side('rows', rowBytes),
      ...call.captured
        .filter((each) => isPipelined(loop, each))
        .map((each) => side(each.by === 'pair' ? 'bias' : 'rows', pipelinedBytes(loop, each))),
      this.open(second.name, streamed * second.dim, second.copies),
      side('rows', rowBytes),
    ];
  }

  private forward(): void {
    const { timeline, loop, second } = this;
    const { engine, held, streamed, element, warps } = loop;
    this.multiply(this.loadKeys());
    this.modifyScores();
    // The factor that rescales each row, where other warps need it than those that found it.
    const rescale = (): void => {
      timeline.scratch(4 * held);
    };
    if (engine === 'fma') {
      const weights = this.spill('P', second);
      rescale();
      this.multiply(this.load(second), weights);
      return;
    }
    if (engine === 'tcgen05' && warps === 8) rescale();
    const values = this.load(second);
    const weights = this.spill('P', second);
    // Float32 weights need no rounding, so they are stored before the warps have summed each row.
    if (element === 4 && splitsColumns(loop, second.dim))
      timeline.scratch(4 * held * Math.min(warps, streamed / 8));
    this.multiply(weights, values);
  }

  private backward(): void {
    const { timeline, loop, first, second } = this;
    // The second use is then served from registers, so the tile need not stay.
    const isTransposed = loop.engine === 'mma' && loop.triton >= 3;
    const keys = this.load(first);
    if (keys && isTransposed) timeline.scratch(transposeKeysBytes(loop, first.dim));
    this.multiply(isTransposed ? keys : undefined);
    this.modifyScores();
    const values = this.load(second);
    if (loop.result === 'dKV') {
      if (values && isTransposed) timeline.scratch(transposeGradientBytes(loop, second.dim));
      this.multiply(this.spill('P', second));
    }
    this.multiply(values);
    this.multiply(this.spill('dS', first), isTransposed ? undefined : keys);
  }

  /** A tile that is used twice is stored twice, once each way round. */
  private backwardWithCopies(): void {
    const { timeline, loop, first, second } = this;
    const keys = this.load(first);
    this.multiply(this.copy(first));
    this.modifyScores();
    const weights = loop.result === 'dKV' ? this.spill('P', second) : undefined;
    const values = this.load(second);
    if (loop.result === 'dKV') this.multiply(this.copy(second), weights);
    timeline.close(values);
    this.multiply(this.spill('dS', first), keys);
  }

  /** Each operand goes on to registers at once, and frees its buffer for the next. */
  private oneAtATime(): void {
    const { timeline, loop, first, second } = this;
    timeline.close(this.loadKeys());
    this.modifyScores();
    if (loop.result !== 'dQ') timeline.close(this.spill('P', second));
    timeline.close(this.load(second));
    if (loop.result === 'out') return;
    timeline.close(this.spill('dS', first));
    timeline.close(this.load(first));
  }

  private modifyScores(): void {
    const { timeline, loop } = this;
    const { result, call, engine, capability, held, streamed } = loop;
    // Volta's products leave their result in a layout that nothing else accepts.
    if (engine === 'mma' && capability < 75) timeline.scratch(held * (streamed + 4) * 4);
    if (convertsBounds(loop)) timeline.scratch(held * streamed);
    for (const captured of call.captured.filter((each) => imposesLayout(loop, each))) {
      const isPair = captured.by === 'pair';
      const vector = Math.max(vectorOf(loop, captured), isPair ? 1 : 2);
      const load = { columns: streamed, element: captured.bytes, vector };
      if (isPair)
        timeline.scratch(conversionBytes(loop, { ...load, isTransposed: result === 'dKV' }));
      // The scores go over to that layout too.
      if (result === 'out' || (isPair && engine === 'fma'))
        timeline.scratch(conversionBytes(loop, { ...load, element: 4 }));
    }
    if (result === 'dQ' && call.captured.some(({ learned }) => learned))
      timeline.scratch(scatterBytes(loop));
  }

  private open(name: BufferName, elements: number, copies?: number): Allocation {
    const bytes = elements * this.loop.element;
    return this.timeline.open(name, bytes, alignmentOf(this.loop, bytes, true), copies);
  }

  private copy({ name, dim }: Operand): Allocation {
    return this.open(name, this.loop.streamed * dim);
  }

  private load(operand: Operand): Allocation | undefined {
    return operand.copies > 0 ? undefined : this.copy(operand);
  }

  /** From torch 2.9, forward loads keys by rows, and they reach the registers a part at a time. */
  private loadKeys(): Allocation | undefined {
    const { timeline, loop, first } = this;
    const isInParts =
      loop.result === 'out' && loop.triton >= 5 && ['mma', 'mfma'].includes(loop.engine);
    if (!isInParts || first.copies > 0) return this.load(first);
    timeline.scratch(transposeRowsBytes(loop, first.dim));
    return undefined;
  }

  private spill(name: BufferName, { dim }: Operand): Allocation | undefined {
    const { engine, triton, held, streamed, element, warps, stages } = this.loop;
    if (spillsScores(this.loop, dim)) return this.open(name, held * streamed);
    // Triton 3.1 reserves one element even where the registers already match.
    if (triton === 1) this.timeline.scratch(element);
    // Two warp groups cannot share out so few columns of tensor memory.
    if (engine === 'tcgen05' && warps === 8 && streamed === 16 && held > 64 && stages === 1)
      this.timeline.scratch(held * streamed * element);
    return undefined;
  }

  /** A product, and the buffers that it is the last to read. */
  private multiply(...finished: (Allocation | undefined)[]): void {
    if (this.loop.engine === 'tcgen05' && !this.overlaps)
      this.timeline.open('scratch', BARRIER_BYTES, BARRIER_BYTES);
    this.timeline.close(...finished);
  }
}

export function runLoop(timeline: Timeline, loop: Loop): void {
  new Steps(timeline, loop).run();
}
