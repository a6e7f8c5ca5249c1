/** One head's gradients beside their replay, for the heatmap. */
import type { Kernels } from '../../../kernels/attention';
import { type Call, type Capture, CaptureError } from '../../capture/capture';
import { GRADIENT_ROLES } from '../../model/roles';
import type { HeadIndex } from '../../model/heads';
import type { Floats } from '../../model/matrix';
import type { HeadPicture, HeadRequest, Tokens } from '../../protocol/heatmap';
import { TENSOR_NAMES } from '../../text/names';
import { gridOf } from '../read/call-reader';
import {
  groupsOf,
  groupWith,
  type HeadGroup,
  isRepeatable,
  loadHeadGroup,
  mayDiffer,
  type Result,
} from '../read/head-group';
import { REFERENCE_WORK_LIMIT } from '../read/sampling';
import {
  confirm,
  hasState,
  isUnderNoise,
  type Measure,
  screen,
  workOfGroup,
} from '../replay/compare';

export const WITHOUT_DROPOUT =
  "Dropout's keep-mask could not be recovered, so this is the replay without dropout.";

/** A larger dBias would take seconds to reach the panel, where dS shows the same. */
const MOST_VALUES = 2 ** 22;

export function callAt(capture: Capture, request: HeadRequest): { call: Call; group: HeadIndex[] } {
  const call = capture.calls.at(request.call);
  const group = call && groupWith(groupsOf(call), request);
  if (!call || !group) throw new CaptureError('The capture has no such call or head.');
  return { call, group };
}

export function tokensOf({ tokens }: Call, { sample }: HeadIndex): Tokens | undefined {
  return tokens && { queries: tokens.queries?.at(sample), keys: tokens.keys?.at(sample) };
}

export async function pictureOf(
  capture: Capture,
  request: HeadRequest,
  kernels: Kernels,
): Promise<HeadPicture> {
  const { call, group } = callAt(capture, request);
  const headGroup = loadHeadGroup(call, capture.source, group);
  const isMeasured = Boolean(call.stored.out ?? call.stored.dq ?? call.stored.dk ?? call.stored.dv);
  if (!isMeasured) headGroup.results = blankResults(call, headGroup);
  const member = group.findIndex(
    ({ sample, head }) => sample === request.sample && head === request.head,
  );
  const obstacle = nonfiniteObstacle(headGroup);
  const lacksDropout = !isRepeatable(call);
  const isComparable = isMeasured && !lacksDropout;
  const picture: HeadPicture = {
    request: { call: call.id, sample: request.sample, head: request.head },
    gradients: {},
    lacksDropout,
    tokens: tokensOf(call, request),
    remarks: [],
  };
  if (obstacle) picture.remarks.push(obstacle);
  else if (lacksDropout) picture.remarks.push(WITHOUT_DROPOUT);

  let results: (Result & Partial<Measure>)[] = headGroup.results;
  if (!obstacle) {
    const screened = await screen(headGroup, kernels);
    const isOdd =
      isComparable && (hasState(screened, 'suspect') || hasState(screened, 'nonfinite'));
    const isExact = isOdd && workOfGroup(headGroup) <= REFERENCE_WORK_LIMIT;
    results = (isExact ? confirm(headGroup) : screened).measures;
    const isInFloat64 = screened.replays[member].out instanceof Float64Array;
    picture.replayedBy = isExact || isInFloat64 ? 'reference' : 'engine';
  }
  const outputDiffers = results.some(({ role, state }) => role === 'out' && state === 'wrong');
  const deviates = results.some(({ role, state }) => state === 'wrong' && mayDiffer(call, role));
  if (deviates) {
    picture.deviates = true;
  } else if (call.dropout > 0 && outputDiffers) {
    picture.lacksDropout = true;
    picture.remarks.push(
      "The recovered keep-mask does not give this call's output, so nothing is compared.",
    );
  }

  for (const role of ['out', ...GRADIENT_ROLES] as const) {
    const result = results.find((each) => each.role === role && each.members.includes(member));
    if (!result || (!isMeasured && !result.replayed)) continue;
    const { columns, measured, replayed, members } = result;
    if (role === 'dbias' && measured.length > MOST_VALUES) continue;
    const {
      state = 'suspect',
      error,
      distance,
      size = 0,
      noise = 0,
      plainDistance,
    } = isComparable && !picture.lacksDropout ? result : {};
    const finiteState = state === 'suspect' || deviates ? 'not-compared' : state;
    const isFinite = measured.every(Number.isFinite);
    picture.gradients[role] = {
      rows: measured.length / columns,
      columns,
      measured: isMeasured ? pack(measured) : undefined,
      replayed: replayed && pack(replayed),
      state: isFinite ? finiteState : 'nonfinite',
      error: isFinite && error !== Infinity ? error : undefined,
      plainError: plainDistance !== undefined && size > 0 ? plainDistance / size : undefined,
      norms:
        isFinite && distance !== undefined && (size === 0 || isUnderNoise({ size, noise }))
          ? { replay: size, error: distance }
          : undefined,
    };
    if (members.length > 1) {
      picture.remarks.push(
        `${TENSOR_NAMES[role]} is the sum over the ${members.length} heads that share it.`,
      );
    }
  }
  return picture;
}

/** For a call of which only the inputs are known: zeros, laid out as its gradients would be. */
function blankResults(call: Call, { heads }: HeadGroup): Result[] {
  const grid = gridOf(call);
  return (['q', 'k', 'v'] as const).flatMap((input) => {
    const { shape } = call.tensors[input];
    const owners = heads.map(({ index }) => grid.indicesIn(shape, index).join());
    return [...new Set(owners)].map((owner) => ({
      role: `d${input}` as const,
      members: [...owners.keys()].filter((member) => owners[member] === owner),
      columns: shape[shape.length - 1],
      measured: new Float32Array(heads[0].head[input].length),
    }));
  });
}

function nonfiniteObstacle({ heads }: HeadGroup): string | undefined {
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

export function pack(values: Floats): string {
  return Buffer.from(new Float64Array(values).buffer).toString('base64');
}
