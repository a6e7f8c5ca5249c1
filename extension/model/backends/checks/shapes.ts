/** Checks of dtypes and sizes. */
import { eitherOf, tuple } from '../../format';
import { roundedUp } from '../../multiples';
import type { Check } from '../rule';
import { INPUTS, scoreShape, type Subject } from '../subject';

export const HALVES = ['bfloat16', 'float16'];
export const FLOATS = ['float32', 'float64', ...HALVES];

export const oneDtype: Check = ({ q, k, v }) =>
  (k.dtype !== q.dtype || v.dtype !== q.dtype) && {
    reason: `q, k and v are ${q.dtype}, ${k.dtype} and ${v.dtype}, not of one dtype`,
    change: `Cast k and v to ${q.dtype}.`,
    edit: { kind: 'cast', roles: ['k', 'v'], dtype: q.dtype },
  };

/** The first is the one to cast to. */
export const dtypeAmong =
  (dtypes: string[]): Check =>
  ({ q }) =>
    !dtypes.includes(q.dtype) && {
      reason: `the inputs are ${q.dtype}, not ${eitherOf(dtypes)}`,
      change: `Cast q, k and v to ${dtypes[0]}.`,
      edit: { kind: 'cast', roles: [...INPUTS], dtype: dtypes[0] },
    };

export const bfloat16NeedsAmpere: Check = ({ q, capability, device }) =>
  q.dtype === 'bfloat16' &&
  capability < 80 && {
    reason: `bfloat16 needs sm_80, and ${device} is sm_${capability}`,
    change: 'Cast q, k and v to float16.',
    edit: { kind: 'cast', roles: [...INPUTS], dtype: 'float16' },
  };

export const capabilityFrom =
  (least: number): Check =>
  ({ capability, device }) =>
    capability < least && {
      reason: `it needs sm_${least} or newer, and ${device} is sm_${capability}`,
      change: 'Use another backend on this GPU.',
    };

export const capabilityUpTo =
  (most: number): Check =>
  ({ capability, device }) =>
    capability > most && {
      reason: `this release stops at sm_${most}, and ${device} is sm_${capability}`,
      change: 'Use a release or a backend that knows this GPU.',
    };

export const rankAmong =
  (ranks: number[]): Check =>
  (subject) => {
    const own = INPUTS.map((role) => subject[role].shape.length);
    return (
      own.some((rank) => rank !== own[0] || !ranks.includes(rank)) && {
        reason: `q, k and v have ${own[0]}, ${own[1]} and ${own[2]} axes, not ${eitherOf(ranks.map(String))} each`,
        change: 'Reshape them to four axes: batch, head, sequence and dim.',
        edit: { kind: 'four-axes' },
      }
    );
  };

export const oneBatchSize: Check = ({ q, k, v }) => {
  const sizes = [q, k, v].map(({ batch }) => batch);
  const most = Math.max(...sizes);
  return (
    sizes.some((size) => size !== most) && {
      reason: `the batch sizes of q, k and v are ${q.batch}, ${k.batch} and ${v.batch}`,
      change: `Give all three a batch of ${most}, with expand() where it is 1.`,
      edit: broadcast(sizes) ? { kind: 'expand-inputs' } : undefined,
    }
  );
};

export const broadcast = (sizes: number[]): boolean =>
  new Set(sizes.filter((size) => size !== 1)).size <= 1;

const hasEqualHeads = ({ q, k, v }: Subject): boolean => k.heads === q.heads && v.heads === q.heads;
export const hasDividingHeads = ({ q, k, v }: Subject): boolean =>
  q.heads % k.heads === 0 && q.heads % v.heads === 0;
export const hasGroups = (subject: Subject): boolean =>
  hasDividingHeads(subject) && subject.k.heads === subject.v.heads;

/** Heads are equal in number, or shared in a way that `canShare` accepts. */
export const headsMatch =
  (canShare: (subject: Subject) => boolean = () => false): Check =>
  (subject) => {
    if (hasEqualHeads(subject) || canShare(subject)) return false;
    const { q, k, v, call } = subject;
    const reason = `q, k and v have ${q.heads}, ${k.heads} and ${v.heads} heads`;
    if (canShare({ ...subject, call: { ...call, grouped: true } }))
      return {
        reason: `${reason}, and enable_gqa is off`,
        change: 'Pass enable_gqa=True.',
        edit: { kind: 'set', fields: { grouped: true } },
      };
    if (!hasDividingHeads(subject))
      return { reason, change: 'Give all three the same number of heads.' };
    return {
      reason: `${reason}, and it does not share them in this way`,
      change: `Repeat the heads of k and v up to ${q.heads}, with repeat_interleave.`,
      edit: { kind: 'expand-inputs' },
    };
  };

export const keysMatchQueries: Check = ({ q, k }) =>
  q.dim !== k.dim && {
    reason: `the head dimensions of q and k are ${q.dim} and ${k.dim}`,
    change: 'Project q and k to the same head dimension.',
  };

export const valuesMatchKeys: Check = ({ k, v }) =>
  k.length !== v.length && {
    reason: `there are ${k.length} keys and ${v.length} values`,
    change: 'Pass a value for each key.',
  };

const padding = (dim: number, valueDim: number, { q }: Subject): string =>
  dim === q.dim
    ? `Pad v with zeros to ${valueDim}, and slice the output back.`
    : `Pad q and k with zeros to ${dim} and v to ${valueDim}, keep the scale, and slice the output back.`;

export const oneHeadDim: Check = (subject) => {
  const { q, v } = subject;
  const dim = Math.max(q.dim, v.dim);
  return (
    q.dim !== v.dim && {
      reason: `the head dimension of v, ${v.dim}, is not that of q, ${q.dim}`,
      change: padding(dim, dim, subject),
      edit: { kind: 'pad-dims', dim, valueDim: dim },
    }
  );
};

export const headDimUpTo =
  (most: number): Check =>
  ({ q, v }) =>
    Math.max(q.dim, v.dim) > most && {
      reason: `the head dimension, ${Math.max(q.dim, v.dim)}, is over ${most}`,
      change: `Use more heads, of at most ${most} each. That changes the model.`,
    };

export const headDimMultiple =
  (multipleOf: (subject: Subject) => number): Check =>
  (subject) => {
    const { q, v } = subject;
    const multiple = multipleOf(subject);
    const odd = [q.dim, v.dim].find((dim) => dim % multiple !== 0);
    const [dim, valueDim] = [roundedUp(q.dim, multiple), roundedUp(v.dim, multiple)];
    return (
      odd !== undefined && {
        reason: `the head dimension, ${odd}, is not a multiple of ${multiple}`,
        change: padding(dim, valueDim, subject),
        edit: { kind: 'pad-dims', dim, valueDim },
      }
    );
  };

export const noEmptySequence: Check = ({ q, k, call }) => {
  const { query, key } = call.ragged?.shortest ?? { query: q.length, key: k.length };
  return (
    Math.min(query, key) === 0 && {
      reason: `a sequence has no ${query === 0 ? 'queries' : 'keys'}`,
      change: 'Leave empty sequences out of the call.',
    }
  );
};

export const maskBroadcasts: Check = ({ mask, call }) => {
  const scores = scoreShape(call.tensors);
  const misfits = (size: number, axis: number, shape: number[]): boolean => {
    const full = scores.at(axis - shape.length);
    return full === undefined || (size !== 1 && size !== full);
  };
  return (
    mask?.shape.some(misfits) && {
      reason: `the mask, ${tuple(mask.shape)}, does not broadcast to the scores, ${tuple(scores)}`,
      change: 'Give each axis of the mask the size that the scores have there, or 1.',
    }
  );
};
