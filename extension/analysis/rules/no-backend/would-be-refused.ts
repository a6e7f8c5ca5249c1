/** A call that every allowed backend would refuse on another GPU. */
import { gpuToPredictFor, ownBackends } from '../../read/backends';
import { forEachLayout } from '../rule';
import { describeRefusals, editOf, fixOf, refusalsOf } from './describe';

export const wouldBeRefused = forEachLayout((subject) => {
  const { call } = subject;
  const outlook = gpuToPredictFor(subject);
  // Another library on a CPU runs through stand-ins, whose dtype says little about a GPU's run.
  if (!call || !outlook || (outlook.severity === 'note' && !call.traits.usesSdpaBackends))
    return undefined;
  const { gpu, severity } = outlook;
  const backends = ownBackends(call, gpu);
  const allowed = backends.filter(({ isSwitchedOff }) => !isSwitchedOff);
  if (allowed.length === 0 || allowed.some(({ verdict }) => verdict.state !== 'refuses'))
    return undefined;
  const mayBeCast =
    call.device === 'cpu' &&
    call.tensors.q.dtype === 'float32' &&
    allowed.some((each) => refusalsOf(each).every(({ rule }) => rule === 'dtype'));
  const caveat = mayBeCast
    ? ' That is no matter under autocast("cuda"), which is off without a GPU.'
    : '';
  return {
    code: 'no-backend',
    severity: mayBeCast ? 'note' : severity,
    figures: [],
    title: `on ${gpu.name} every allowed backend refuses the call`,
    message: `predicted, not run: on ${gpu.name} the call raises. ${describeRefusals(backends)}${caveat}`,
    fix: fixOf(backends, true),
    edit: editOf(call, backends),
    shows: { view: 'backends' },
    predicted: { backend: allowed[0].id, gpu: gpu.name },
  };
});
