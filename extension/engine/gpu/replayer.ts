import type { Head, Kernels, Replay, Statistics, View } from '../../../kernels/attention';
import { GpuKernels } from '../../../kernels/gpu/kernels';
import { widthFor } from '../../../kernels/gpu/tiling';
import { referenceKernels } from '../../../kernels/reference';
import { messageOf } from '../../model/format';
import type { EngineInfo } from '../../protocol/report';
import type { OpenedDevice } from './device';
import { withPollDelay } from './poll-delay';

/** Uses Dawn until it fails, then the CPU reference. `info` says which, and why. */
export class Replayer implements Kernels {
  private gpu: GpuKernels | undefined;
  private readonly prepared = new Map<number, Promise<void>>();

  constructor(private opened: OpenedDevice) {
    if ('device' in opened) this.gpu = new GpuKernels(opened.device);
  }

  get info(): EngineInfo {
    if ('reason' in this.opened) return { kind: 'cpu', reason: this.opened.reason };
    const incidents = [...(this.gpu?.incidents ?? [])];
    return {
      kind: 'dawn',
      adapter: this.opened.adapter,
      headsOnGpu: this.gpu?.headsOnGpu ?? 0,
      ...(incidents.length > 0 && { incidents }),
    };
  }

  /** Compiles ahead of a replay of heads this wide. */
  prepare(dim: number): Promise<void> {
    const width = widthFor({ headDim: dim, valueDim: dim });
    const ready =
      this.prepared.get(width) ??
      this.onBest((kernels) =>
        kernels instanceof GpuKernels ? kernels.prepare(width) : Promise.resolve(),
      );
    this.prepared.set(width, ready);
    return ready;
  }

  replay(heads: Head[]): Promise<Replay[]> {
    return this.onBest((kernels) => kernels.replay(heads));
  }

  statistics(head: Head, view: View): Promise<Statistics> {
    return this.onBest((kernels) => kernels.statistics(head, view));
  }

  private async onBest<T>(work: (kernels: Kernels) => Promise<T>): Promise<T> {
    try {
      if (this.gpu) return await withPollDelay(work(this.gpu));
    } catch (error) {
      this.gpu = undefined;
      this.opened = { reason: `Dawn failed: ${messageOf(error).split('\n')[0]}` };
    }
    return work(referenceKernels);
  }
}
