import type { Head, Kernels, Replay } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu';
import { referenceKernels } from '../../kernels/reference';
import { messageOf } from '../model/format';
import type { EngineInfo } from '../protocol/report';
import type { OpenedDevice } from './device';

/** Dawn for as long as it works, then the reference. `info` says which, and why. */
export class Replayer implements Kernels {
  private gpu: GpuKernels | undefined;
  /** Compiling starts at once, so that it overlaps the script's own start. */
  readonly compiled: Promise<void>;

  constructor(private opened: OpenedDevice) {
    this.compiled = this.compile();
  }

  get info(): EngineInfo {
    if ('reason' in this.opened) return { kind: 'cpu', reason: this.opened.reason };
    return { kind: 'dawn', adapter: this.opened.adapter, headsOnGpu: this.gpu?.headsOnGpu ?? 0 };
  }

  async replay(head: Head): Promise<Replay> {
    await this.compiled;
    try {
      if (this.gpu) return await this.gpu.replay(head);
    } catch (error) {
      this.giveUp(error);
    }
    return referenceKernels.replay(head);
  }

  private async compile(): Promise<void> {
    try {
      if ('device' in this.opened) this.gpu = await GpuKernels.compile(this.opened.device);
    } catch (error) {
      this.giveUp(error);
    }
  }

  private giveUp(error: unknown): void {
    this.gpu = undefined;
    this.opened = { reason: `Dawn failed: ${messageOf(error).split('\n')[0]}` };
  }
}
