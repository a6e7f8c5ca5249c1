/** Applies the change that a violation proposes, so that the changed call can be checked again. */
import { roundedUp } from '../multiples';
import { contiguousStrides, type TensorLayout } from '../strides';
import { INPUTS, scoreShape, sizesOf } from './subject';
import type { CallForm, Edit, Role } from './types';

export function contiguous(dtype: string, shape: number[], rowMultiple = 1): TensorLayout {
  const stored = shape.map((size, axis) =>
    axis === shape.length - 1 ? roundedUp(size, rowMultiple) : size,
  );
  return { dtype, shape, strides: contiguousStrides(stored), storageOffset: 0 };
}

export function expanded(tensor: TensorLayout, shape: number[]): TensorLayout {
  const strides = shape.map((size, axis) => {
    const fromEnd = axis - shape.length;
    return tensor.shape.at(fromEnd) === size ? (tensor.strides.at(fromEnd) ?? 0) : 0;
  });
  return { ...tensor, shape, strides };
}

/** Several axes of batch are folded into one first. */
function cut(tensor: TensorLayout, axis: 'batch' | 'heads', most: number): TensorLayout {
  const shape =
    tensor.shape.length > 4 ? [sizesOf(tensor).batch, ...tensor.shape.slice(-3)] : tensor.shape;
  const cutAt = shape.length - (axis === 'batch' ? 4 : 3);
  return {
    ...tensor,
    shape: shape.map((size, at) => (at === cutAt ? Math.min(size, most) : size)),
    strides: tensor.strides.slice(-4),
  };
}

export function edited(call: CallForm, edit: Edit): CallForm {
  const { tensors } = call;
  const mapped = (
    roles: readonly Role[],
    change: (tensor: TensorLayout, role: Role) => TensorLayout,
  ): CallForm => {
    const changed = { ...tensors };
    for (const role of roles) if (tensors[role]) changed[role] = change(tensors[role], role);
    return { ...call, tensors: changed };
  };
  const batch = Math.max(...INPUTS.map((role) => sizesOf(tensors[role]).batch));
  const heads = Math.max(...INPUTS.map((role) => sizesOf(tensors[role]).heads));

  switch (edit.kind) {
    case 'cast':
      return mapped(edit.roles, ({ shape }) => contiguous(edit.dtype, shape));
    case 'copy':
      return mapped(edit.roles, ({ dtype, shape }) => contiguous(dtype, shape, edit.rowMultiple));
    case 'pad-dims':
      return mapped(INPUTS, ({ dtype, shape }, role) =>
        contiguous(dtype, [...shape.slice(0, -1), role === 'v' ? edit.valueDim : edit.dim]),
      );
    case 'four-axes':
      return mapped([...INPUTS, 'mask'], (tensor) => {
        const own = sizesOf(tensor);
        return contiguous(tensor.dtype, [
          own.batch > 1 ? batch : 1,
          own.heads,
          own.length,
          own.dim,
        ]);
      });
    case 'expand-inputs':
      return mapped(INPUTS, ({ dtype, shape }) =>
        contiguous(dtype, [batch, heads, ...shape.slice(-2)]),
      );
    case 'expand-mask':
      return mapped(['mask'], (mask) => expanded(mask, scoreShape(tensors)));
    case 'match-grad-output':
      return mapped(['gradOut'], (gradOut) => ({ ...(tensors.out ?? gradOut), storageOffset: 0 }));
    case 'split':
      return mapped([...INPUTS, 'mask', 'out', 'gradOut'], (tensor) =>
        cut(tensor, edit.axis, edit.most),
      );
    case 'into-mask': {
      const dtype =
        edit.feature === 'alibiSlopes' ? tensors.q.dtype : (tensors.mask?.dtype ?? 'bool');
      const masked = {
        ...call,
        tensors: { ...tensors, mask: contiguous(dtype, scoreShape(tensors)) },
      };
      if (!edit.feature) return masked;
      return edit.feature === 'causal'
        ? { ...masked, causal: false }
        : { ...masked, variant: { ...call.variant, [edit.feature]: undefined } };
    }
    case 'set':
      return { ...call, ...edit.fields };
  }
}
