/**
 * Rejects calls whose events contradict each other or the tensor files, so that the analysis need
 * not check shapes, indices and offsets.
 */
import { formatShape } from '../model/format';
import { extentOf, HeadGrid, sizeOf } from '../model/heads';
import { type Call, CaptureError, type StoredTensor } from './capture';
import { entryAt } from './files';
import type { Provenance } from './intent-schema';
import { LIMITS } from './limits';
import { fitsReplayLimits } from './replay-size';
import { ENCODINGS, type Header, readHeader } from './safetensors';
import { GRADIENTS_OF, type Role, ROLES, type TensorFacts, TERM_ROLES } from './schema';

const OVER_SCORES: Role[] = ['mask', 'dbias', 'keep', ...TERM_ROLES];
const SHAPED_LIKE: (readonly [Role, Role])[] = [
  ...GRADIENTS_OF,
  ['gradOut', 'out'],
  ['outIfContiguous', 'out'],
];
/** A real output is never an expanded view, so one larger than its storage must be small. */
const LARGEST_EXPANDED_OUTPUT = 2 ** 16;

/** What is wrong, if anything is. */
type Flaw = string | undefined;

/** Also drops the stored tensors of valid calls that cannot be replayed. */
export function validateCalls(calls: Call[], log: string): void {
  for (const call of calls) {
    const refuse = (flaw: Flaw): void => {
      if (flaw)
        throw new CaptureError(`${log} is damaged (in the call on line ${call.time}, ${flaw}).`);
    };
    for (const role of ROLES) refuse(flawInTensor(role, call.tensors[role]));
    refuse(call.provenance && flawInAxes(call.provenance));
    // A call that did not return may have raised because its shapes disagree.
    const disagreement = call.tensors.out && flawInShapes(call);
    // Nested tensors with holes have buffers of different lengths.
    if (!call.variant?.packing) refuse(disagreement);
    refuse(flawInIndices(call));
    if (Object.keys(call.stored).length === 0) continue;
    const elements = requireStored(call);
    refuse(flawInOutput(call));
    if (disagreement) call.stored = {};
    else if (!fitsReplayLimits(call, elements))
      Object.assign(call, { stored: {}, overBudget: true });
  }
}

function flawInTensor(role: Role, facts: TensorFacts | undefined): Flaw {
  if (!facts) return undefined;
  const { shape, dtype, nonfinite } = facts;
  const isOverScores = OVER_SCORES.includes(role);
  const has = (what: string): string => `${role} of shape ${formatShape(shape)} has ${what}`;
  if (shape.length < 2 && !isOverScores) return has('fewer than two axes');
  if (shape.includes(0)) return has('no elements');
  if (sizeOf(shape) > (isOverScores ? LIMITS.elements ** 2 : LIMITS.elements))
    return has(`more than the limit of 2^${Math.log2(LIMITS.elements)} elements`);
  if (dtype === 'bool' && nonfinite) return has('NaN or Inf among its booleans');
  const { first = [] } = nonfinite ?? {};
  if (nonfinite && (first.length !== shape.length || first.some((at, axis) => at >= shape[axis])))
    return has(`its first NaN or Inf outside it, at ${formatShape(first)}`);
  return undefined;
}

function flawInShapes({ tensors }: Call): Flaw {
  const { q, k, v } = tensors;
  const [queries, headDim] = q.shape.slice(-2);
  const [keys, valueDim] = v.shape.slice(-2);
  const disagree = (role: Role, expected: string): string =>
    `the shapes disagree: ${role} is ${formatShape(tensors[role]?.shape ?? [])}, but should ${expected}`;

  for (const [role, other] of SHAPED_LIKE) {
    const [shape, expected] = [tensors[role]?.shape, tensors[other]?.shape];
    if (shape && shape.join() !== expected?.join())
      return disagree(
        role,
        `be like ${other}, ${expected ? formatShape(expected) : 'which is missing'}`,
      );
  }
  const endings: Partial<Record<Role, number[]>> = {
    k: [keys, headDim],
    out: [queries, valueDim],
    weights: [queries, keys],
    sums: [queries, 3],
    leaks: [queries, 1],
    sinks: [1, 1],
  };
  const leading = leadingAxes([q, k, v]);
  for (const role of ROLES) {
    const shape = tensors[role]?.shape;
    if (!shape) continue;
    const [ending, own] = [endings[role], shape.slice(-2)];
    if (ending && own.join() !== ending.join())
      return disagree(role, `end in ${formatShape(ending)}`);
    const scores = [queries, keys].slice(2 - own.length);
    if (OVER_SCORES.includes(role) && own.some((size, at) => size !== 1 && size !== scores[at]))
      return disagree(role, `broadcast to ${formatShape([queries, keys])}`);
    if (role === 'tokens' && (shape.length > 2 || own[1] !== keys))
      return disagree(role, 'have a number for each sample and key');
    // A hand-written mask can add axes to the scores, and so to what comes of them.
    const fits = shape.slice(0, -2).every((size, axis, { length }) => {
      const full = leading.at(axis - length) ?? 1;
      return full === 1 || full % size === 0;
    });
    if (!fits) return disagree(role, `suit leading axes of ${formatShape(leading)}`);
  }
  return sizeOf(leading) > LIMITS.elements ? 'q, k and v broadcast to too many heads' : undefined;
}

function leadingAxes(tensors: (TensorFacts | undefined)[]): number[] {
  const reversed: number[] = [];
  for (const facts of tensors) {
    const own = facts?.shape.slice(0, -2).reverse() ?? [];
    own.forEach((size, back) => (reversed[back] = Math.max(reversed.at(back) ?? 1, size)));
  }
  return reversed.reverse();
}

function flawInIndices({ tensors, scores, backward, cut, variant }: Call): Flaw {
  const { q, k, v, mask, out } = tensors;
  if (!out) return backward && 'a backward pass comes without an output';
  if (variant?.alibiSlopes?.length === 0) return 'alibiSlopes is empty';
  const whole = cut && { ...q, shape: cut.shape };
  const heads = sizeOf(leadingAxes([q, k, v, mask, out, whole]));
  const named = { largestIn: scores?.largestIn, maskedRowsIn: backward?.maskedRowsIn };
  for (const [name, head = 0] of Object.entries(named))
    if (head >= heads) return `${name} is head ${head} of only ${heads}`;
  if (!cut) return undefined;
  const outside = `the cut lies outside a call of shape ${formatShape(cut.shape)}`;
  if (cut.shape.length < 2 || cut.shape.includes(0) || sizeOf(cut.shape) > LIMITS.elements)
    return outside;
  const grid = new HeadGrid([cut.shape]);
  // Where q is broadcast, its shape does not say how many there were.
  const isPast = (index: number, size: number): boolean => size > 1 && index >= size;
  return isPast(cut.sample, grid.samples) || isPast(cut.head, grid.heads) ? outside : undefined;
}

function flawInOutput({ tensors: { out }, stored }: Call): Flaw {
  if (!out || !stored.out) return undefined;
  const [claimed, held] = [sizeOf(out.shape), extentOf(out)];
  return claimed > Math.max(held, LARGEST_EXPANDED_OUTPUT)
    ? `out claims ${claimed} elements in a storage of ${held}`
    : undefined;
}

function flawInAxes({ axes, inputs, output }: Provenance): Flaw {
  const ids = new Set(axes.map(({ id }) => id));
  if (ids.size < axes.length) return 'two axes have the same id';
  const cyclic = axes.find(({ id, parts }) => parts.some(({ axis }) => axis >= id));
  if (cyclic) return `axis ${cyclic.id} is made of one that is no older than itself`;
  const sides = [...Object.values(inputs), ...(output ? [output] : [])];
  const unknown = [
    ...axes.map(({ parts }) => parts),
    ...Object.values(inputs).flatMap(({ leading, rows }) => [...leading, rows]),
    ...sides.flatMap(({ columns, views }) => [columns, ...views.flatMap(({ dims }) => dims)]),
  ]
    .flat()
    .find(({ axis }) => !ids.has(axis));
  if (unknown) return `axis ${unknown.axis} is unknown`;
  const isUneven = sides.some(({ views }) =>
    views.some(({ shape, dims }) => shape.length !== dims.length),
  );
  return isUneven ? "a view's dims do not match its shape" : undefined;
}

/** Returns how many storage elements the call's tensors reach. */
function requireStored({ tensors, stored }: Call): number {
  const headers = new Map<string, Header>();
  let elements = 0;
  for (const role of ROLES) {
    const [facts, place] = [tensors[role], stored[role]];
    // The probe can fail between holding a tensor and describing it.
    if (!facts) stored[role] = undefined;
    if (!facts || !place) continue;
    if (!entryAt(place.path, 'file')) throw new CaptureError(`${place.path} is missing.`);
    const header = headers.get(place.path) ?? readHeader(place.path, LIMITS.headerBytes);
    headers.set(place.path, header);
    const flaw = flawInEntry(role, facts, place, header);
    if (flaw) throw new CaptureError(`${place.path} cannot be read: ${flaw}.`);
    elements += Math.min(extentOf(facts), sizeOf(facts.shape));
  }
  return elements;
}

function flawInEntry(role: Role, facts: TensorFacts, place: StoredTensor, header: Header): Flaw {
  const { name, bytes } = ENCODINGS[facts.dtype];
  const entry = header.entries.get(place.key);
  if (entry?.dtype !== name) return `it has no ${facts.dtype} entry "${place.key}"`;
  const [start, end] = entry.data_offsets;
  if (end > header.dataBytes) return 'it is cut short';
  const first = facts.storageOffset - place.start;
  const isExact = Number.isSafeInteger(facts.storageOffset + extentOf(facts));
  return first < 0 || !isExact || start + (first + extentOf(facts)) * bytes > end
    ? `${role} reaches outside the entry "${place.key}"`
    : undefined;
}
