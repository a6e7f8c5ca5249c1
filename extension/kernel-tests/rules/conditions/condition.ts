/** A statement about an input. A rule is made of these. */
import type { KernelInput, Parameter } from '../../../model/kernel-input';

export interface Condition {
  text: string;
  parameters: Parameter[];
  /** Of rules that explain the same, the one with the least cost is stated. */
  cost: number;
  holds: (input: KernelInput) => boolean;
  topic: 'length' | 'width' | 'heads' | 'layout' | 'packing' | 'values' | 'empty row' | 'option';
  /** The tile size that it speaks of. */
  tile?: (input: KernelInput) => number;
}

export type Stated = [text: string, cost: number, holds: (input: KernelInput) => boolean];
export type NumberTest = [text: string, cost: number, holds: (value: number) => boolean];

export function about(
  topic: Condition['topic'],
  parameters: Parameter[],
  all: Stated[],
): Condition[] {
  return all.map(([text, cost, holds]) => ({ text, cost, holds, topic, parameters }));
}
