/** An input as Python. The worker runs this text, and a saved test holds the same. */
import { tuple } from '../model/format';
import {
  INPUT_TENSORS,
  type InputTensor,
  isPlain,
  type KernelInput,
  LAYOUT_PARAMETERS,
  offsetsOf,
  placementOf,
} from '../model/kernel-input';
import { isContiguous } from '../model/strides';
import { argumentFor, type Kernel, type MaskForm, scaleOf } from './kernel';
import { distinctShape, maskPlacement, patternSource } from './masks';
import type { Argument } from './signature';

export interface InputSource {
  /** Needs `torch`, `math` and `memory`. It sets q, k, v, and perhaps `grad_out` and `added`. */
  source: string;
  call: string;
}

/** Scores this large overflow an exp that has no maximum subtracted. */
const LARGE_SCORES = 40;
/** Scores this low underflow an exp whose running maximum starts at 0. */
const NEGATIVE_SCORES = 200;
const SPREAD_SCORES = 3;
const VARIABLES: Record<InputTensor, string> = { q: 'q', k: 'k', v: 'v', gradOut: 'grad_out' };

export function sourceOf(
  kernel: Kernel,
  input: KernelInput,
  seed: number,
  hasBackward: boolean,
): InputSource {
  const tensors = INPUT_TENSORS.filter((each) => hasBackward || each !== 'gradOut');
  const lines = [
    `torch.manual_seed(${seed})`,
    ...tensors.map((each) => tensorLine(kernel, input, each, hasBackward)),
    ...maskLines(kernel, input, hasBackward),
    ...offsetLines(kernel, input),
  ];
  return { source: lines.join('\n'), call: callOf(kernel, input) };
}

function short(value: number): number {
  return Number(value.toPrecision(3));
}

function pythonTuple(values: number[]): string {
  return values.length === 1 ? `(${values[0]},)` : tuple(values);
}

function cast({ dtype }: KernelInput, values: string): string {
  if (dtype === 'float32') return values;
  return `${/^[\w.]+(\([^()]*\))?$/.test(values) ? values : `(${values})`}.to(torch.${dtype})`;
}

function tensorLine(
  kernel: Kernel,
  input: KernelInput,
  tensor: InputTensor,
  hasBackward: boolean,
): string {
  const placement = placementOf(input, kernel, tensor);
  const { shape, strides, storageOffset } = placement;
  const values = valuesOf(kernel, input, tensor, shape);
  const layout = [
    cast(input, values),
    !isContiguous(placement) && `strides=${pythonTuple(strides)}`,
    storageOffset > 0 && `offset=${storageOffset}`,
  ];
  const gradient = hasBackward && tensor !== 'gradOut' ? '.requires_grad_()' : '';
  const remark = isPlain(placement) ? '' : `  # ${input[LAYOUT_PARAMETERS[tensor]]}`;
  return `${VARIABLES[tensor]} = memory.place(${layout.filter(Boolean).join(', ')})${gradient}${remark}`;
}

function valuesOf(
  kernel: Kernel,
  input: KernelInput,
  tensor: InputTensor,
  shape: number[],
): string {
  const normal = `torch.randn(${shape.join(', ')})`;
  const { values, headDim } = input;
  // Whatever the scale, normal scores have a deviation of about 1.
  const unit = scaleOf(kernel, { ...input, scale: 'default' }) * Math.sqrt(headDim);
  if (tensor === 'k' && values === 'negative') return withFirstDim(normal, shape, headDim, 16);
  if (tensor !== 'q') return normal;
  if (values === 'zero q') return `torch.zeros(${shape.join(', ')})`;
  const sizes: Partial<Record<typeof values, number>> = {
    large: LARGE_SCORES,
    spread: SPREAD_SCORES,
  };
  const factor = short((sizes[values] ?? 1) / unit);
  const scaled = factor === 1 ? normal : `${factor} * ${normal}`;
  if (values !== 'negative') return scaled;
  const first = -short(NEGATIVE_SCORES / 16 / scaleOf(kernel, input));
  return withFirstDim(factor === 1 ? scaled : `(${scaled})`, shape, headDim, first);
}

/** A constant in one dimension of q and of k moves all scores together. */
function withFirstDim(values: string, shape: number[], headDim: number, value: number): string {
  return `${values}.masked_fill(torch.arange(${shape.at(-1) ?? 1}) % ${headDim} == 0, ${value})`;
}

function isGiven(form: MaskForm | undefined, isWanted: boolean): form is MaskForm {
  return form !== undefined && (isWanted || form.isRequired === true);
}

function hasMask(kernel: Kernel, input: KernelInput): boolean {
  const isReplaced = input.bias && !argumentFor(kernel, 'bias');
  return !isReplaced && isGiven(kernel.mask, input.mask !== 'none');
}

function maskLines(kernel: Kernel, input: KernelInput, hasBackward: boolean): string[] {
  const lines: string[] = [];
  const added: string[] = [];
  const place = (form: MaskForm, values: string): string => {
    const { shape, strides } = maskPlacement(form, input);
    const distinct = distinctShape(form, input);
    const how = shape.length === 4 ? 'expand' : 'view';
    const shaped = shape.join() === distinct.join() ? '' : `.${how}(${shape.join(', ')})`;
    const layout = isContiguous({ shape, strides }) ? '' : `, strides=${pythonTuple(strides)}`;
    return `memory.place(${values}${shaped}${layout})`;
  };
  const { mask, bias } = kernel;
  if (mask && hasMask(kernel, input)) {
    const sizes = pythonTuple(distinctShape(mask, input));
    const hidden = 'torch.where(visible, 0.0, -math.inf)';
    const values = { keep: 'visible', hide: '(~visible)', add: cast(input, hidden) };
    lines.push(
      `sample, head, query, key = torch.meshgrid(*map(torch.arange, ${sizes}), indexing="ij")`,
      `visible = ${patternSource(mask, input)}`,
      mask.axes === 'b'
        ? 'mask = visible.sum(-1).flatten().int().to(device)'
        : `mask = ${place(mask, values[mask.kind])}`,
    );
    added.push(hidden);
  }
  if (isGiven(bias, input.bias)) {
    const sizes = distinctShape(bias, input).join(', ');
    const isLearned = hasBackward && comparesBiasGradient(kernel, input);
    lines.push(
      `scores = ${cast(input, `torch.${input.bias ? 'randn' : 'zeros'}(${sizes})`)}`,
      `bias = ${place(bias, 'scores')}${isLearned ? '.requires_grad_()' : ''}`,
    );
    added.push('scores.float()');
  }
  return added.length > 0 ? [...lines, `added = ${added.join(' + ')}`] : [];
}

/** Only then has the bias the shape of all that is added to the scores. */
function comparesBiasGradient(kernel: Kernel, input: KernelInput): boolean {
  return input.bias && !hasMask(kernel, input) && input.maskLayout !== 'expanded';
}

function offsetLines(kernel: Kernel, input: KernelInput): string[] {
  if (input.packing === 'none') return [];
  const line = (name: string, side: 'queries' | 'keys'): string =>
    `${name} = torch.tensor([${offsetsOf(input, side).join(', ')}], dtype=torch.int32, device=device)`;
  return [
    line('offsets', 'queries'),
    ...(argumentFor(kernel, 'keyOffsets') ? [line('key_offsets', 'keys')] : []),
  ];
}

function callOf(kernel: Kernel, input: KernelInput): string {
  const { callee, method, isPositional, isModule, constructorParameters } = kernel.subject;
  const listFor = (owner: Argument['owner']): string => {
    const own = kernel.arguments.filter((each) => each.owner === owner);
    const tensors = own.findIndex(({ role }, at) => at > 2 || role !== ['q', 'k', 'v'][at]);
    return own
      .flatMap((each, at) => {
        const value = each.value ?? valueFor(each, kernel, input);
        const isLeading = tensors < 0 || at < tensors;
        if (isLeading || each.isPositional || (isPositional && owner === 'call'))
          return value ?? each.default ?? 'None';
        return value === undefined && each.default ? [] : `${each.name}=${value ?? 'None'}`;
      })
      .join(', ');
  };
  if (!constructorParameters) return `${callee}(${listFor('call')})`;
  const made = `${callee}(${listFor('constructor')})${isModule ? '.to(device).eval()' : ''}`;
  return `${made}${method ? `.${method}` : ''}(${listFor('call')})`;
}

/** Undefined leaves the argument out, or passes None where it is required. */
function valueFor(argument: Argument, kernel: Kernel, input: KernelInput): string | undefined {
  const flag = (value: boolean): string => (value ? 'True' : 'False');
  const isPacked = input.packing !== 'none';
  const heads = input.keyHeads * input.group;
  switch (argument.role) {
    case 'q':
    case 'k':
    case 'v':
      return argument.role;
    case 'causal':
      return flag(input.causal);
    case 'scale':
      if (input.scale === 'other')
        return `${kernel.dividesByScale ? '1 / ' : ''}${scaleOf(kernel, input)}`;
      return argument.default
        ? undefined
        : `${input.headDim} ** ${kernel.dividesByScale ? '' : '-'}0.5`;
    case 'mask':
      if (hasMask(kernel, input)) return 'mask';
      return input.bias && !argumentFor(kernel, 'bias') ? 'bias' : undefined;
    case 'bias':
      return isGiven(kernel.bias, input.bias) ? 'bias' : undefined;
    case 'window':
      if (!input.window) return undefined;
      return argument.default?.startsWith('(')
        ? tuple([input.window, input.window])
        : String(input.window);
    case 'softCap':
      return input.softCap ? input.softCap.toFixed(1) : undefined;
    case 'offsets':
      return isPacked ? 'offsets' : undefined;
    case 'keyOffsets':
      return isPacked ? 'key_offsets' : undefined;
    case 'longest':
    case 'longestKeys':
      if (!isPacked && argument.default) return undefined;
      return String(argument.role === 'longest' ? input.queries : input.keys);
    case 'dropout':
      // One that defaults to None may be a module.
      return /^(0(\.0)?|None)$/.test(argument.default ?? '') ? undefined : '0.0';
    case 'isGrouped':
      return flag(input.group > 1);
    case 'heads':
      return String(heads);
    case 'keyHeads':
      return String(input.keyHeads);
    case 'headDim':
      return String(input.headDim);
    case 'width':
      return String(heads * input.headDim);
    case undefined:
      return undefined;
  }
}
