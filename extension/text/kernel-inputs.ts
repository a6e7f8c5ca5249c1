/** The inputs of a kernel's sweep, in words. */
import {
  INPUT_TENSORS,
  type InputLayout,
  type KernelInput,
  LAYOUT_PARAMETERS,
  type Parameter,
} from '../model/kernel-input';
import { TENSOR_NAMES } from './names';

export const PARAMETER_NAMES: Record<Parameter, string> = {
  queries: 'Query length',
  keys: 'Key length',
  headDim: 'Head dimension',
  valueDim: 'Value dimension',
  batch: 'Batch size',
  keyHeads: 'Key heads',
  group: 'Query heads per key head',
  dtype: 'dtype',
  qLayout: 'Layout of q',
  kLayout: 'Layout of k',
  vLayout: 'Layout of v',
  gradLayout: 'Layout of grad_output',
  causal: 'Causal',
  window: 'Window',
  softCap: 'Soft cap',
  scale: 'Scale',
  mask: 'Mask',
  bias: 'Bias',
  maskLayout: 'Layout of the mask or bias',
  packing: 'Packed sequences',
  values: 'Scores',
  configuration: 'Autotune configuration',
};

export const AXIS_NAMES: Record<string, string> = {
  b: 'batch',
  h: 'head',
  s: 'sequence',
  d: 'dim',
  e: 'head × dim',
  q: 'query',
  k: 'key',
};

export const LAYOUT_WORDS: Record<InputLayout, string> = {
  contiguous: 'is contiguous',
  transposed: 'is transposed',
  sliced: 'is a slice of a wider tensor',
  'sliced sequence': 'is a slice of a longer sequence',
  expanded: 'is expanded',
  offset: 'has a storage offset',
  'column-major': 'has its last axis transposed',
};

const VALUE_WORDS: Partial<Record<Parameter, Record<string, string>>> = {
  causal: { true: 'it is causal', false: 'it is not causal' },
  scale: { default: 'the scale is the default', other: 'the scale is not the default' },
  bias: { true: 'there is a bias', false: 'there is no bias' },
  mask: {
    none: 'there is no mask',
    scattered: 'the mask hides scattered keys',
    padding: 'the mask hides the last keys',
    'empty row': 'the mask hides every key of one query',
  },
  maskLayout: {
    full: 'the mask or bias is contiguous and not broadcast',
    expanded: 'the mask or bias is expanded',
    'column-major': 'the mask or bias is transposed',
    'one head': 'the mask or bias is broadcast over heads',
    'by key': 'the mask or bias is broadcast over queries',
  },
  packing: {
    none: 'sequences are not packed',
    one: 'the buffer holds one sequence',
    equal: 'two equal sequences are packed',
    uneven: 'three unequal sequences are packed',
    empty: 'a packed sequence is empty',
    'unused rows': 'the buffer has rows after the last offset',
  },
  values: {
    normal: 'scores are near 0',
    large: 'scores are large (past ±100)',
    negative: 'all scores are very negative (near -200)',
  },
};

/** As a clause: "it is causal". */
export function describeValue(parameter: Parameter, value: KernelInput[Parameter]): string {
  const tensor = INPUT_TENSORS.find((each) => LAYOUT_PARAMETERS[each] === parameter);
  if (tensor) return `${TENSOR_NAMES[tensor]} ${LAYOUT_WORDS[value as InputLayout]}`;
  return (
    VALUE_WORDS[parameter]?.[String(value)] ??
    `the ${PARAMETER_NAMES[parameter].toLowerCase()} is ${String(value)}`
  );
}

/** Its sizes, and each other value that is not the plainest. */
export function describeInput(input: KernelInput, configurations: string[] = []): string {
  const { batch, keyHeads, group, queries, keys, headDim, valueDim, dtype } = input;
  const sizes = [
    `batch ${batch}`,
    group > 1
      ? `${keyHeads * group} heads over ${keyHeads} of k and v`
      : `${keyHeads} head${keyHeads > 1 ? 's' : ''}`,
    queries === keys ? `length ${keys}` : `query length ${queries}, key length ${keys}`,
    `head dim ${headDim}`,
    valueDim !== headDim && `value dim ${valueDim}`,
    dtype,
    input.causal && 'causal',
    input.window > 0 && `window ${input.window}`,
    input.softCap > 0 && `soft cap ${input.softCap}`,
    configurations.at(input.configuration),
  ];
  const plain: unknown[] = ['contiguous', 'default', 'none', 'full', 'normal', false];
  const others = (
    [
      ...Object.values(LAYOUT_PARAMETERS),
      'scale',
      'mask',
      'bias',
      'maskLayout',
      'packing',
      'values',
    ] as const
  )
    .filter((each) => !plain.includes(input[each]))
    .map((each) => describeValue(each, input[each]));
  return [sizes.filter(Boolean).join(', '), ...others].join('; ');
}
