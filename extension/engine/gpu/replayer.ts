import type { Head, Kernels, Replay, Statistics, View } from '../../../kernels/attention';
import { GpuKernels } from '../../../kernels/gpu/kernels';
import { referenceKernels } from '../../../kernels/reference';
import { messageOf } from '../../model/format';
import type { EngineInfo } from '../../protocol/report';
import type { OpenedDevice } from './device';
import { withPollDelay } from './poll-delay';

/** Uses Dawn until it fails, then the CPU reference. `info` says which, and why. */
export class Replayer implements Kernels {
  private gpu: GpuKernels | undefined;
  private prepared: Promise<void> | undefined;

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

  /** Compiles ahead of a replay. */
  prepare(): Promise<void> {
    return (this.prepared ??= this.onBest((kernels) =>
      kernels instanceof GpuKernels ? kernels.prepare() : Promise.resolve(),
    ));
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
