/** A grad_output whose layout ROCm's flash-attn would refuse. */
import { lastOf } from '../../../common/layouts';
import { isContiguous } from '../../../model/strides';
import { ownBackends } from '../../read/backends';
import { tensorIn } from '../../read/layouts';
import { forEachLayout } from '../rule';
import { describeGradient } from './wording';

export const refusedOnRocm = forEachLayout((subject) => {
  const { layout, call, gpu } = subject;
  const [gradient, out] = [tensorIn(layout, 'gradOut'), tensorIn(layout, 'out')];
  if (!call || call.raised || !gpu || !gradient || !out) return undefined;
  const backend = ownBackends(call, gpu).find(({ verdict }) =>
    verdict.breaches.some(
      ({ rule, effect }) => rule.startsWith('grad-output-') && effect !== 'copies',
    ),
  );
  if (!backend) return undefined;
  const outcome = `predicted, not run: on ${gpu.name}, ${backend.name} needs grad_output laid out like the output`;
  const found = describeGradient(subject, gradient, out, !isContiguous(lastOf(out)), outcome);
  return (
    found && { ...found, severity: 'warning', predicted: { backend: backend.id, gpu: gpu.name } }
  );
});
