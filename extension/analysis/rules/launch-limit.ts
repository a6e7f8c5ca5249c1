/** A CUDA grid holds 65,535 blocks along y and z, and a signed 32-bit index ends at 2^31. */
import type { Call } from '../../capture/capture';
import { lastOf } from '../../common/layouts';
import { BAD_ADDRESS, LAUNCH_REFUSED } from '../../errors/cuda';
import { GRID_MOST, INT32_MOST } from '../../model/backends/checks/limits';
import type { Violation } from '../../model/backends/types';
import { grouped } from '../../model/format';
import type { Gpu } from '../../model/gpus';
import { extentOf, sizeOf } from '../../model/heads';
import type { TracedTensor } from '../../protocol/layouts';
import { titleOf } from '../../text/names';
import { deviceOf, gpuToPredictFor, type OwnBackend, ownBackends } from '../read/backends';
import type { InspectedLayout } from '../replay/inspected';
import { type Detection, forEachLayout } from './rule';
import { figure } from './shared/wording';

const ERRORS = { grid: LAUNCH_REFUSED, index: BAD_ADDRESS };

export const launchLimit = forEachLayout((subject) => {
  const { call, layout, siblings } = subject;
  // A GPU reports an error late, often from a later operation than the one that made it.
  const isLast = (call?.step ?? layout.step) >= (siblings.at(-1)?.step ?? 0);
  const errorText = (isLast ? layout.process.exception?.message : undefined) ?? '';
  if (!call || call.traits.isCustomKernel) return ofOwnKernel(subject, errorText);
  const ran = call.device === 'cpu' ? undefined : limitOn(call, deviceOf(call));
  if (ran && ERRORS[ran.limit.kind].test(errorText))
    return { ...detectionOf(ran, `the call fails in ${ran.backend.name}`), isCrash: true };
  const outlook = gpuToPredictFor(subject);
  const foreseen = outlook && limitOn(call, outlook.gpu);
  if (!outlook || !foreseen) return undefined;
  const { gpu, severity } = outlook;
  return {
    ...detectionOf(
      foreseen,
      `predicted, not run: on ${gpu.name} the call fails in ${foreseen.backend.name}`,
    ),
    severity,
    predicted: { backend: foreseen.backend.id, gpu: gpu.name },
  };
});

interface Passed {
  backend: OwnBackend;
  breach: Violation;
  limit: NonNullable<Violation['limit']>;
}

function limitOn(call: Call, device: Gpu | 'cpu' | undefined): Passed | undefined {
  const backend = ownBackends(call, device).find(({ isPicked }) => isPicked);
  const breach = backend?.verdict.breaches.find(({ limit, effect }) => limit && effect === 'fails');
  return backend && breach?.limit && { backend, breach, limit: breach.limit };
}

function detectionOf({ breach, limit }: Passed, outcome: string): Detection {
  return {
    code: 'launch-limit',
    severity: 'error',
    title: limit.kind === 'grid' ? 'a grid dimension passes 65,535' : 'a 32-bit index overflows',
    message: `${outcome}: ${breach.reason}.`,
    fix: breach.change,
    figures: [
      figure(limit.kind === 'grid' ? 'blocks asked for' : 'largest index', limit.value, 'derived'),
      figure('the most that is allowed', limit.most, 'derived'),
    ],
    shows: { view: 'backends' },
  };
}

/** Its grid and its indexes cannot be seen, so it is reported only after an error of the right kind. */
function ofOwnKernel(
  { layout, call, failure }: InspectedLayout,
  errorText: string,
): Detection | undefined {
  const inputs = layout.tensors.filter(({ name }) => !['out', 'gradOut'].includes(name));
  const largest = inputs.find((tensor) => extentOf(lastOf(tensor)) - 1 > INT32_MOST);
  if (largest) {
    const reach = extentOf(lastOf(largest)) - 1;
    const isCrash = ERRORS.index.test(errorText);
    return {
      code: 'launch-limit',
      severity: isCrash ? 'error' : 'note',
      isCrash,
      title: `${titleOf(largest.name)} reaches past a 32-bit index`,
      message: `${isCrash ? 'the GPU reports a bad address, and ' : ''}the last element of ${titleOf(largest.name)} is ${grouped(reach)} from its first, past 2^31. An offset that the kernel computes in 32 bits, as Triton does by default, wraps around there.`,
      fix: 'Compute offsets in 64 bits, as with tl.program_id(0).to(tl.int64), or split the batch.',
      figures: [figure('largest index', reach, 'derived')],
      shows: { view: 'strides', tensor: largest.name },
    };
  }
  const first = inputs.at(0);
  if (!failure || !first || !ERRORS.grid.test(errorText)) return undefined;
  const blocks = call ? sizeOf(call.tensors.q.shape.slice(0, -2)) : fewestHeadsOf(first);
  if (blocks <= GRID_MOST) return undefined;
  return {
    code: 'launch-limit',
    severity: 'error',
    isCrash: true,
    title: 'a grid dimension passes 65,535',
    message: `the launch is refused, and samples × heads come to at least ${grouped(blocks)}. A grid holds at most 65,535 blocks in its second and third dimension, where kernels usually put them.`,
    fix: "Put samples × heads in the grid's first dimension, or split the batch.",
    figures: [figure('samples × heads', blocks, 'derived')],
    shows: { view: 'strides', tensor: first.name },
  };
}

/** Where the tokens' axis is not known, the longest that could be is taken for it. */
function fewestHeadsOf(tensor: TracedTensor): number {
  const { shape } = lastOf(tensor);
  const tokens = shape[tensor.axes?.indexOf('token') ?? -1] as number | undefined;
  const candidates = shape.slice(shape.length > 3 ? 1 : 0, -1);
  const parts = tensor.name === 'qkv' ? 3 : 1;
  return sizeOf(shape.slice(0, -1)) / (tokens ?? Math.max(...candidates)) / parts;
}
