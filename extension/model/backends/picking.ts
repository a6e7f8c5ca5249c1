/** The order in which scaled_dot_product_attention tries its backends. */
import { isWithin, type Range } from './releases';
import type { Kernel } from './rule';
import { CPU_FLASH } from './rules/torch-cpu';
import { CUDNN } from './rules/torch-cudnn';
import { EFFICIENT } from './rules/torch-efficient';
import { FLASH } from './rules/torch-flash';
import { MATH } from './rules/torch-math';
import { isJagged, isLowerRight } from './rules/torch-shared';
import type { Subject } from './subject';
import type { CallForm, KernelId } from './types';

const USUAL = [FLASH, EFFICIENT, MATH, CUDNN];
const CUDNN_FIRST = [CUDNN, FLASH, EFFICIENT, MATH];

/** Where PyPI's build departs from the usual order, after priority_order in sdp_utils.cpp. */
const ORDERS: (Range & { capabilities: number[]; order: Kernel[] })[] = [
  { before: '2.5.1', capabilities: [90], order: CUDNN_FIRST },
  { before: '2.5.1', capabilities: [80, 86, 89], order: [FLASH, CUDNN, EFFICIENT, MATH] },
  { since: '2.11', capabilities: [90, 100], order: CUDNN_FIRST },
];

export const CPU_ORDER = [CPU_FLASH, MATH];

export function cudaOrder(subject: Subject, release: string): Kernel[] {
  if (isJagged(subject)) return USUAL;
  const { order = USUAL } =
    ORDERS.find((row) => isWithin(release, row) && row.capabilities.includes(subject.capability)) ??
    {};
  const triesTwoFirst = isLowerRight(subject) && subject.q.shape.length === 4;
  return triesTwoFirst ? [...new Set([FLASH, EFFICIENT, ...order])] : order;
}

export function isSwitchedOff({ enabled }: CallForm, { id, library }: Kernel): boolean {
  const name: KernelId = id === 'cpu-flash' ? 'flash' : id;
  return library === 'torch' && enabled?.includes(name) === false;
}
