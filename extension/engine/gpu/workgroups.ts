/** Attnscope's own kernels, against the adapter that runs them. */
import {
  fitsDevice,
  threadsOf,
  tilingFor,
  TILINGS,
  workgroupBuffers,
  workgroupBytes,
} from '../../../kernels/gpu/tiling';
import { usage } from '../../common/problems';
import type { WorkgroupReport } from '../../protocol/tiles';
import type { OpenedDevice } from './device';

export function workgroupReportOf(opened: OpenedDevice): WorkgroupReport {
  if ('reason' in opened)
    throw usage(`There is no adapter: ${opened.reason}.`, 'The set-up check says what is missing.');
  const { adapter, device } = opened;
  return {
    adapter,
    limitBytes: device.limits.maxComputeWorkgroupStorageSize,
    limitThreads: device.limits.maxComputeInvocationsPerWorkgroup,
    tilings: Object.entries(TILINGS).map(([name, tiling]) => ({
      name,
      tile: tiling.tile,
      threads: threadsOf(tiling),
      bytes: workgroupBytes(tiling),
      buffers: workgroupBuffers(tiling),
      fits: fitsDevice(tiling, device),
      isUsed: tiling === tilingFor(device),
    })),
  };
}
