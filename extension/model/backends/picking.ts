/** The order in which scaled_dot_product_attention tries its backends. */
import { isWithin, type Range } from './releases';
import type { Kernel } from './rule';
import { CPU_FLASH } from './rules/torch-cpu';
import { CUDNN } from './rules/torch-cudnn';
import { EFFICIENT } from './rules/torch-efficient';
import { FLASH } from './rules/torch-flash';
import { MATH } from './rules/torch-math';
import { isLowerRight } from './rules/torch-shared';
import type { Subject } from './subject';
import type { CallForm, KernelId } from './types';

/** Where PyPI's build tries cuDNN first, after priority_order in sdp_utils.cpp. */
const CUDNN_FIRST: (Range & { capabilities: number[] })[] = [
  { before: '2.5.1', capabilities: [90] },
  { since: '2.11', capabilities: [90, 100] },
];

export const CPU_ORDER = [CPU_FLASH, MATH];

export function cudaOrder(subject: Subject, release: string): Kernel[] {
  const isCudnnFirst = CUDNN_FIRST.some(
    (row) => isWithin(release, row) && row.capabilities.includes(subject.capability),
  );
  if (!isCudnnFirst) return [FLASH, EFFICIENT, MATH, CUDNN];
  return isLowerRight(subject) ? [FLASH, EFFICIENT, CUDNN, MATH] : [CUDNN, FLASH, EFFICIENT, MATH];
}

export function isSwitchedOff({ enabled }: CallForm, { id, library }: Kernel): boolean {
  const name: KernelId = id === 'cpu-flash' ? 'flash' : id;
  return library === 'torch' && enabled?.includes(name) === false;
}
