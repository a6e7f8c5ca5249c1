/** One head's gradients beside their replay, for the heatmap. */
import type { Kernels } from '../../kernels/attention';
import { type Capture, CaptureError } from '../capture/capture';
import type { Floats } from '../model/matrix';
import {
  GRADIENT_ROLES,
  type HeadPicture,
  type HeadRequest,
  TENSOR_NAMES,
} from '../protocol/heatmap';
import {
  confirm,
  hasState,
  type Measure,
  REFERENCE_WORK_LIMIT,
  screen,
  workOfSpecimen,
} from './compare';
import { groupsOf, groupWith, loadSpecimen, type Result, type Specimen } from './specimen';

export async function pictureOf(
  capture: Capture,
  request: HeadRequest,
  kernels: Kernels,
): Promise<HeadPicture> {
  const call = capture.calls.at(request.call);
  const group = call && groupWith(groupsOf(call), request);
  if (!call || !group) throw new CaptureError('The capture has no such call or head.');
  const specimen = loadSpecimen(call, capture.source, group);
  const member = group.findIndex(
    ({ sample, head }) => sample === request.sample && head === request.head,
  );
  const obstacle =
    call.dropout > 0
      ? 'This call used dropout, which the replay cannot repeat.'
      : nonfiniteObstacle(specimen);
  const picture: HeadPicture = { request, gradients: {}, remarks: obstacle ? [obstacle] : [] };

  let results: (Result & Partial<Measure>)[] = specimen.results;
  if (!obstacle) {
    const screened = await screen(specimen, kernels);
    const isOdd = hasState(screened, 'suspect') || hasState(screened, 'nonfinite');
    const isExact = isOdd && workOfSpecimen(specimen) <= REFERENCE_WORK_LIMIT;
    results = (isExact ? confirm(specimen) : screened).measures;
    picture.replayedBy = isExact ? 'reference' : 'engine';
  }

  for (const role of GRADIENT_ROLES) {
    const result = results.find((each) => each.role === role && each.members.includes(member));
    if (!result) continue;
    const {
      columns,
      measured,
      replayed,
      members,
      state = 'suspect',
      error,
      noise = 0,
      plainError,
    } = result;
    const finiteState = state === 'suspect' ? 'not-compared' : state;
    const isFinite = measured.every(Number.isFinite);
    picture.gradients[role] = {
      rows: measured.length / columns,
      columns,
      measured: pack(measured),
      replayed: replayed && pack(replayed),
      state: isFinite ? finiteState : 'nonfinite',
      error: isFinite ? error : undefined,
      plainError,
      underNoise: noise >= 1,
    };
    if (members.length > 1) {
      picture.remarks.push(
        `${TENSOR_NAMES[role]} is the sum over the ${members.length} heads that share it.`,
      );
    }
  }
  return picture;
}

function nonfiniteObstacle({ heads }: Specimen): string | undefined {
  const role = (['q', 'k', 'v', 'mask', 'gradOut'] as const).find((each) =>
    heads.some(({ head }) =>
      each === 'mask'
        ? head.bias?.values.some((value) => !(value < Infinity))
        : head[each]?.some((value) => !Number.isFinite(value)),
    ),
  );
  return (
    role &&
    `There is no replay of this head, because NaN or Inf came in with ${TENSOR_NAMES[role]}.`
  );
}

function pack(values: Floats): string {
  return Buffer.from(new Float64Array(values).buffer).toString('base64');
}
