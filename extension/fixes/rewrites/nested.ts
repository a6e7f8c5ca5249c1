/** Changes how a nested tensor is made. */
import { callsOnLine, operationsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import { qualify } from '../imports';
import { numberOf } from '../values';
import type { Rewrite } from './rewrite';

export const nestAList: Rewrite<'nest-a-list'> = (draft) => {
  const calls = callsOnLine(draft).filter(({ path }) => path === 'torch.nested.as_nested_tensor');
  const dense = only(calls, 'as_nested_tensor').taking('ts').required('ts');
  const isList = dense.name.startsWith('Array') || draft.textOf(dense).startsWith('list(');
  declineUnless(!isList, 'it is given a list already');
  declineUnless(
    draft.names.bindingsOf('list', dense).length === 0,
    'list means something else here',
  );
  draft.replace(dense, `list(${draft.textOf(dense)})`);
  return 'Nest a list of the items';
};

export const sliceItems: Rewrite<'slice-items'> = (draft) => {
  const parameters = ['dim', 'start', 'length'];
  const { call, input } = only(operationsOnLine(draft, /^narrow$/, ...parameters), 'narrow');
  const [dim, start, length] = parameters.map((name) => call.required(name));
  declineUnless(numberOf(draft, dim) === 0, 'narrow does not choose among the items');
  const [nest] = qualify(draft, call.node, 'torch.nested', 'as_nested_tensor');
  const skipped = draft.textOf(start) === '0' ? '' : `[${draft.textOf(start)}:]`;
  const items = `${draft.operand(input)}.unbind()${skipped}[:${draft.textOf(length)}]`;
  draft.replace(call.node, `${nest}([*${items}])`);
  return 'Build a new nested tensor from the chosen items';
};
