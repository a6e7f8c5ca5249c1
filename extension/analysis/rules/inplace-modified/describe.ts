/** The words for a write in place. */

export function fixFor(operation: string | undefined): string {
  if (operation === 'optimizer.step')
    return 'Run every backward that needs these weights before the optimizer steps, or run the forward pass again after it.';
  if (operation === 'setitem' || operation?.includes('copy'))
    return 'Build a new tensor with torch.cat or slice_scatter, or give attention a clone of the buffer.';
  return 'Write it out of place (x = x + y for x += y, masked_fill for masked_fill_, inplace=False), or clone the tensor first.';
}

export function nameOf(operation: string): string {
  return operation === 'setitem'
    ? 'an assignment'
    : operation === 'optimizer.step'
      ? operation
      : `${operation} in place`;
}
