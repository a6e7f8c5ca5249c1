/** What a fault does, in words. */
import { listed } from '../../model/format';
import type { ResultName } from '../../protocol/kernel-tests';
import { TENSOR_NAMES } from '../../text/names';
import { describeRaised } from '../discover/problems';
import type { Diagnosed } from './diagnosis';

export function namesOf(tensors: ResultName[]): string {
  // A wrong output spoils its gradients, which need no mention.
  const names = (tensors.includes('out') ? (['out'] as const) : tensors).map(
    (each) => TENSOR_NAMES[each],
  );
  return `${listed(names).replace(/^the/, 'The')} ${names.length > 1 ? 'are' : 'is'}`;
}

export function whatHappens(
  { cause, region: { smallest, isFlaky }, accesses }: Diagnosed,
  tensors: ResultName[],
): string {
  const { symptom, reply } = smallest;
  const pass = `The ${symptom.phase} pass`;
  const isNaN = Object.values(symptom.wrong).some(({ isNonfinite }) => isNonfinite);
  switch (cause) {
    case 'values':
      return `${namesOf(tensors)} ${isNaN ? 'NaN or Inf' : 'wrong'}`;
    case 'unwritten':
      return `${namesOf(tensors)} left with uninitialized memory`;
    case 'out-of-bounds':
      if (tensors.length > 0) return `${namesOf(tensors)} wrong`;
      return `${pass} ${accesses.at(0)?.operation === 'load' ? 'reads' : 'writes'} outside a tensor`;
    case 'overwritten':
      return `${pass} overwrites ${listed(reply.changed.map(({ name }) => name.replace('grad_out', 'grad_output')))}`;
    case 'varies':
      return `${namesOf(tensors)} wrong, and not the same in each run of one input${isFlaky ? '' : ','}`;
    case 'shape':
      return 'The output has the wrong shape';
    case 'raised':
      return 'The backward pass raises an error';
    case 'crash':
      return `${pass} crashes`;
    case 'hang':
      return `${pass} does not end`;
  }
}

export function explanationOf(
  { cause, region: { smallest }, accesses }: Diagnosed,
  tensors: ResultName[],
): string | undefined {
  const { reply } = smallest;
  const access = accesses.at(0);
  const reach = access && `This ${access.operation} reaches outside ${access.pointer}.`;
  switch (cause) {
    case 'out-of-bounds':
      if (!access)
        return reply.changed.length > 0
          ? `It writes outside ${reply.changed[0].name}.`
          : 'It depends on memory outside its inputs.';
      return tensors.length > 0 || access.operation === 'store'
        ? reach
        : `${reach} The results were right, but on a GPU such a read can crash.`;
    case 'unwritten':
      return 'A tensor from torch.empty is used where nothing was written to it.';

    case 'shape':
      return `It is [${reply.tensors.out?.shape.join(', ') ?? ''}] for a v of [${reply.tensors.v?.shape.join(', ') ?? ''}].`;
    case 'raised':
      return (
        reply.raised &&
        `The forward pass took the same input. ${describeRaised(reply.raised).replace(/\.?$/, '.')}`
      );
    case 'crash':
    case 'hang':
      return [reply.ended && `It ended with ${reply.ended.detail}.`, reach]
        .filter(Boolean)
        .join(' ');
    default:
      return access && `In some inputs this ${access.operation} reaches outside ${access.pointer}.`;
  }
}
