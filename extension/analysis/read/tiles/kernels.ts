/** The Triton kernels that the probe saw, as the tile model and the panel take them. */
import type { Capture, Process } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import { overflowIn } from '../../../errors/compiler';
import { findGpu, type Gpu, gpuOfDevice, withLimits } from '../../../model/gpus';
import type { Tiles } from '../../../model/tiles/types';
import type { OwnKernel } from '../../../protocol/tiles';
import { placeOf } from '../places';

export function gpuOf({ environment }: Process): Gpu | undefined {
  return environment?.gpu && gpuOfDevice(environment.gpu);
}

/** The one whose overflow ended the script. */
export function fatalKernelOf({ exception, kernels }: Process): TritonKernel | undefined {
  const fatal = overflowIn(exception?.message ?? '');
  return fatal && kernels.findLast(({ overflow }) => overflow?.required === fatal.required);
}

export function tilesOfKernel({ constants, stages, warps, flex }: TritonKernel): Tiles {
  const { BLOCK_M, BLOCK_N, BLOCK_M1, BLOCK_N1, BLOCK_M2, BLOCK_N2 } = constants;
  const launch = { num_stages: stages, num_warps: warps };
  return flex?.direction === 'backward'
    ? { BLOCK_M1, BLOCK_N1, BLOCK_M2, BLOCK_N2, ...launch }
    : { BLOCK_M, BLOCK_N, ...launch };
}

export function configurationOf({
  constants,
  stages,
  warps,
}: TritonKernel): Record<string, number> {
  return { ...constants, num_stages: stages, num_warps: warps };
}

export interface Compiled {
  own: OwnKernel;
  kernel: TritonKernel;
}

/** All but FlexAttention's main kernels. Ranks that compiled the same thing count once. */
export function ownKernelsOf({ processes }: Capture): Compiled[] {
  const found = new Map<string, Compiled>();
  for (const process of processes) {
    for (const kernel of process.kernels) {
      const { name, flex, target, bytes, warps, registers, overflow, location } = kernel;
      if (flex || bytes === undefined) continue;
      const known = gpuOf(process) ?? findGpu(target);
      const isShared = overflow?.resource === 'shared memory';
      const own: OwnKernel = {
        name,
        place: placeOf(location),
        target,
        bytes,
        warps,
        registers,
        configuration: configurationOf(kernel),
        gpu:
          known && isShared
            ? withLimits(known, known.name, { sharedPerBlock: overflow.limit })
            : known,
      };
      const key = JSON.stringify([name, own.place, target, own.configuration, bytes]);
      if (!found.has(key) || kernel.trials) found.set(key, { own, kernel });
    }
  }
  return [...found.values()];
}
