/** What tensors, axes and operations are called in messages. */
import type { NamedTensor } from '../model/roles';
import type { TracedTensor } from '../protocol/layouts';

export const TENSOR_NAMES: Record<NamedTensor, string> = {
  q: 'q',
  k: 'k',
  v: 'v',
  mask: 'the mask',
  sinks: 'the sinks',
  keep: "dropout's keep-mask",
  out: 'the output',
  gradOut: 'grad_output',
  dq: 'dQ',
  dk: 'dK',
  dv: 'dV',
  dbias: 'dBias',
};

const TITLES = new Map([
  ['mask', 'the bias'],
  ['out', 'the output'],
  ['gradOut', 'grad_output'],
  ['nestedGradient', 'the nested gradient'],
]);

export function titleOf(name: string): string {
  return TITLES.get(name) ?? name;
}

export function axisName({ axes }: Pick<TracedTensor, 'axes'>, axis: number): string {
  const name = axes?.[axis];
  return name && name !== 'part' && axes.indexOf(name) === axes.lastIndexOf(name)
    ? name
    : `axis ${axis}`;
}

/** Steps that the probe did not see have no line, and say what the tensor is instead. */
const OPERATIONS = new Map([
  ['getitem', 'indexing'],
  ['given', 'as first seen'],
  ['nested_tensor_from_tensor_list', 'nesting a list'],
  ['nested_view_from_buffer', 'nesting a dense tensor'],
  ['nested_view_from_jagged', 'nesting by offsets'],
]);

export function operationName({ operation }: { operation: string }): string {
  return OPERATIONS.get(operation) ?? operation;
}
