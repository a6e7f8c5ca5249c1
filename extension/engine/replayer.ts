import type { Head, Kernels, Replay } from '../../kernels/attention';
import { GpuKernels } from '../../kernels/gpu';
import { referenceKernels } from '../../kernels/reference';
import { messageOf } from '../model/format';
import type { EngineInfo } from '../protocol/report';
import type { OpenedDevice } from './device';

/** Dawn for as long as it works, then the reference. `info` says which, and why. */
export class Replayer implements Kernels {
  private state: { gpu: GpuKernels; adapter: string } | { reason: string };

  constructor(opened: OpenedDevice) {
    this.state =
      'device' in opened ? { gpu: new GpuKernels(opened.device), adapter: opened.adapter } : opened;
  }

  get info(): EngineInfo {
    const { state } = this;
    if ('reason' in state) return { kind: 'cpu', reason: state.reason };
    return { kind: 'dawn', adapter: state.adapter, headsOnGpu: state.gpu.headsOnGpu };
  }

  async replay(head: Head): Promise<Replay> {
    if ('gpu' in this.state) {
      try {
        return await this.state.gpu.replay(head);
      } catch (error) {
        this.state = {
          reason: `Dawn failed during the replay: ${messageOf(error).split('\n')[0]}`,
        };
      }
    }
    return referenceKernels.replay(head);
  }
}
