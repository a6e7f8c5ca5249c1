/** Changes that several checks propose. */
import type { Fault } from '../rule';
import type { Role } from '../types';

type Change = Pick<Fault, 'change' | 'edit'>;

export const DISABLE_DROPOUT: Change = {
  change: 'Pass a dropout of 0.',
  edit: { kind: 'set', fields: { dropout: 0 } },
};

export const PAD_ITEMS: Change = {
  change: 'Pad the items to one length, and mask the padding.',
  edit: { kind: 'set', fields: { ragged: undefined } },
};

export function cloneContiguous(roles: Role[]): Change {
  const names = roles.map((role) => (role === 'mask' ? 'the mask' : role)).join(', ');
  return {
    change: `Copy ${names} with .clone(memory_format=torch.contiguous_format).`,
    edit: { kind: 'copy', roles },
  };
}
