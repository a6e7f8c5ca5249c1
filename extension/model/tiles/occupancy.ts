/** How many blocks of a kernel one multiprocessor runs at once. */
import type { Gpu } from '../gpus';
import { roundedUp } from '../multiples';

export type Limiter = 'warps' | 'registers' | 'shared memory' | 'blocks' | 'barriers';

export interface Occupancy {
  /** 0 means that the kernel does not launch. */
  blocks: number;
  warps: number;
  warpsPerSm: number;
  limitedBy: Limiter[];
  /** The blocks that each resource alone would allow. */
  allowedBy: Partial<Record<Limiter, number>>;
  /** The registers are unknown, and could allow fewer. */
  isUpperBound: boolean;
}

export interface Block {
  warps: number;
  sharedBytes: number;
  /** Registers per thread. */
  registers?: number;
}

/** Each has a quarter of the registers, and a warp lives in one. */
const PARTITIONS = 4;
const REGISTER_STEP = 8;
const AMD_SINGLE_WAVE_BLOCKS = 32;

export function occupancyOf(block: Block, gpu: Gpu): Occupancy {
  const { warps, sharedBytes, registers } = block;
  const { limits, capability } = gpu;
  const isAmd = capability === undefined;
  const allowedBy: Occupancy['allowedBy'] = { warps: Math.floor(limits.warpsPerSm / warps) };
  if (registers) {
    const ofWarp = (isAmd ? 64 : 32) * roundedUp(registers, REGISTER_STEP);
    const resident = PARTITIONS * Math.floor(limits.registersPerSm / PARTITIONS / ofWarp);
    allowedBy.registers = Math.floor(resident / warps);
  }
  const allocated = roundedUp(sharedBytes + limits.sharedReserved, limits.sharedGranule);
  if (allocated > 0) {
    allowedBy['shared memory'] =
      sharedBytes > limits.sharedPerBlock ? 0 : Math.floor(limits.sharedPerSm / allocated);
  }
  allowedBy.blocks = isAmd && warps === 1 ? AMD_SINGLE_WAVE_BLOCKS : limits.blocksPerSm;
  // A block takes one. The other targets have more of them than they have room for blocks.
  if (!isAmd && capability >= 120) allowedBy.barriers = limits.blocksPerSm;
  const blocks = Math.min(...Object.values(allowedBy));
  return {
    blocks,
    warps: blocks * warps,
    warpsPerSm: limits.warpsPerSm,
    allowedBy,
    limitedBy: (Object.keys(allowedBy) as Limiter[]).filter((each) => allowedBy[each] === blocks),
    isUpperBound: !registers && blocks > 0,
  };
}
