/** Differences in which keys a query sees, and in what is added to their scores. */
import { type Head, HIDING_BIAS } from '../../../kernels/attention';
import { biasRow } from '../../../kernels/masking';
import type { Call } from '../../capture/capture';
import type { Operation } from '../../capture/operation-schema';
import { counted, formatNumber } from '../../model/format';
import { countOf, isConstant } from '../trace/trace';
import { type Candidate, type Context, given, isNear, named } from './candidate';
import { errorOf, upTo } from './heads';
import type { Model } from './recipe';

/** Every mask and bias of one head, as one matrix. */
interface Terms {
  queries: number;
  keys: number;
  values: Float32Array;
}

const isSeen = (value: number): boolean => value > HIDING_BIAS;

/** A mask that sets scores to a value that does not hide them, such as 0 or -1e-9. */
export function weakFillIn({
  written,
}: Call): NonNullable<Call['written']>['terms'][number] | undefined {
  return written?.terms.find(({ how, value }) => how === 'fill' && isSeen(value));
}

/** `order` has A's head for each of B's. */
export function maskCauses({ models, tolerance }: Context, order: number[]): Candidate[] {
  const { heads } = models[0].recorded.q;
  const [inA, theirs] = models.map(({ recipe }) => termsOf(recipe.heads));
  const ours = inA.map((_, at) => inA[at - (at % heads) + order[at % heads]]);
  const undoing =
    (merge: (a: Terms, b: Terms) => Float32Array): Candidate['undo'] =>
    (recipe) => {
      const now = termsOf(recipe.heads);
      return {
        ...recipe,
        heads: recipe.heads.map((head, at) => withTerms(head, merge(ours[at], now[at]))),
      };
    };
  const found: Candidate[] = [];
  const biases = [ours, theirs].map((side) =>
    side.map((terms, at) => centred(terms, [ours[at], theirs[at]])),
  );
  if (
    errorOf(biases[0], biases[1]) > tolerance &&
    biases.flat().some((each) => each.some((value) => Math.abs(value) > tolerance))
  ) {
    const ratios = ratiosByHead(biases[0], biases[1], heads);
    found.push({
      code: 'bias',
      message: describeBiases(biases, ratios, tolerance),
      undo: undoing((a, b) =>
        b.values.map((value, at) => (isSeen(value) && isSeen(a.values[at]) ? a.values[at] : value)),
      ),
      suspects: (model) => biasSuspects(model, ratios, tolerance),
    });
  }
  const flat = ours.findIndex((terms, at) =>
    withMaskOf(terms, theirs[at]).some((value, cell) => !Object.is(value, theirs[at].values[cell])),
  );
  if (flat >= 0) {
    const shapes = [shapeOf(ours[flat]), shapeOf(theirs[flat])];
    const fill = weakFillIn(models[1].call);
    const message = describeMasks([ours[flat], theirs[flat]], Math.floor(flat / heads));
    found.push({
      code: 'mask',
      message: fill
        ? `${message}: B's mask sets scores to ${formatNumber(fill.value)}, which does not hide them`
        : message,
      undo: undoing(withMaskOf),
      suspects: (model, side) => maskSuspects(model, shapes[side], shapes[1 - side]),
    });
  }
  return found;
}

function termsOf(heads: Head[]): Terms[] {
  const made: [Head, Terms][] = [];
  return heads.map((head) => {
    const { queries, keys, bias, alibiSlope, blocks } = head;
    const same = made.find(
      ([other]) =>
        other.bias?.values === bias?.values &&
        other.alibiSlope === alibiSlope &&
        other.blocks?.visible === blocks?.visible,
    );
    if (same) return same[1];
    const [values, row] = [new Float32Array(queries * keys), new Float64Array(keys)];
    for (let query = 0; query < queries; query++) {
      biasRow(head, query, row);
      values.set(row, query * keys);
    }
    made.push([head, { queries, keys, values }]);
    return { queries, keys, values };
  });
}

function withTerms(
  { queries, keys, headDim, valueDim, scale, q, k, v, dropout }: Head,
  values: Float32Array,
): Head {
  return {
    queries,
    keys,
    headDim,
    valueDim,
    scale,
    q,
    k,
    v,
    dropout,
    causal: false,
    bias: { values, rowStride: keys },
  };
}

/** B's bias under A's mask. Where a query sees no key, even the values that hide them count. */
function withMaskOf(a: Terms, b: Terms): Float32Array {
  const values = b.values.slice();
  for (let start = 0; start < values.length; start += a.keys) {
    const row = a.values.subarray(start, start + a.keys);
    const isEmpty = !row.some(isSeen);
    row.forEach((value, key) => {
      if (isEmpty || isSeen(value) !== isSeen(values[start + key])) values[start + key] = value;
    });
  }
  return values;
}

/** The bias where both models see a key. A constant in a row changes nothing, so it is taken out. */
function centred({ keys, values }: Terms, both: Terms[]): Float32Array {
  const result = new Float32Array(values.length);
  for (let start = 0; start < values.length; start += keys) {
    const cells = upTo(keys)
      .map((key) => start + key)
      .filter((at) => both.every((terms) => isSeen(terms.values[at])));
    const mean = cells.reduce((sum, at) => sum + values[at], 0) / cells.length;
    for (const at of cells) result[at] = values[at] - mean;
  }
  return result;
}

/** B's bias over A's, in the first sample. NaN where one is no multiple of the other. */
function ratiosByHead(ours: Float32Array[], theirs: Float32Array[], heads: number): number[] {
  return upTo(heads).map((head) => {
    const [a, b] = [ours[head], theirs[head]];
    const ratio =
      a.reduce((sum, value, at) => sum + value * b[at], 0) /
      a.reduce((sum, value) => sum + value * value, 0);
    return errorOf([a.map((value) => value * ratio)], [b]) < 0.02 ? ratio : NaN;
  });
}

function describeBiases(biases: Float32Array[][], ratios: number[], tolerance: number): string {
  const [inA, inB] = biases.map((side) =>
    side.reduce(
      (most, each) => each.reduce((own, value) => Math.max(own, Math.abs(value)), most),
      0,
    ),
  );
  if (inB <= tolerance) return 'B adds no bias to the scores, and A does';
  if (inA <= tolerance) return 'B adds a bias to the scores, and A does not';
  if (ratios.some(Number.isNaN)) return "B's bias on the scores has other values than A's";
  if (ratios.every((each) => isNear(each, ratios[0], 0.01)))
    return `B's bias on the scores is ${formatNumber(ratios[0], 3)} times A's`;
  const head = ratios.findIndex((each) => !isNear(each, 1, 0.01));
  return `B's bias on the scores has other slopes than A's: ${formatNumber(ratios[head], 3)} times A's in head ${head}`;
}

function biasSuspects(
  { own, trace, recorded }: Model,
  ratios: number[],
  tolerance: number,
): Operation[] {
  const isFloat = ({ dtype }: Operation): boolean => dtype.includes('float');
  const made = own.filter(
    (each) => each.location && (isConstant(each) || each.lookup) && isFloat(each),
  );
  const adds = named(own, /add/).filter(
    (each) => !isConstant(each) && trace.parentsOf(each).length > 1,
  );
  const bySlope = ratios.some((each) => Math.abs(each / ratios[0] - 1) > 0.01 + tolerance);
  const slopes = made.filter(
    (each) => countOf(each) === recorded.q.heads && each.name !== 'arange',
  );
  const arithmetic = named(made, /mul|div|neg|sub|embedding|getitem/).filter(
    (each) => countOf(each) > recorded.q.heads,
  );
  const inCall = own.filter((each) => !isConstant(each));
  return [...(bySlope ? slopes : []), ...arithmetic.reverse(), ...adds, ...inCall, ...made];
}

interface MaskShape {
  /** The most keys after and before its own that any query sees. */
  later: number;
  earlier: number;
  /** Keys that no query sees. */
  padding: number[];
  isWindowed: boolean;
  /** How many scores it has, and how many of them it does not hide. */
  cells: number;
  seen: number;
}

function shapeOf({ queries, keys, values }: Terms): MaskShape {
  let [later, earlier] = [-Infinity, -Infinity];
  const seen = new Set<number>();
  values.forEach((value, at) => {
    if (!isSeen(value)) return;
    const distance = (at % keys) - Math.floor(at / keys) - (keys - queries);
    [later, earlier] = [Math.max(later, distance), Math.max(earlier, -distance)];
    seen.add(at % keys);
  });
  const padding = upTo(keys).filter((key) => !seen.has(key));
  const first = upTo(keys).findIndex((key) => seen.has(key));
  return {
    later,
    earlier,
    padding,
    isWindowed: earlier < keys - 1 - first,
    cells: values.length,
    seen: values.reduce((count, value) => count + Number(isSeen(value)), 0),
  };
}

function describeMasks(terms: [Terms, Terms], sample: number): string {
  const [a, b] = terms.map(shapeOf);
  const { queries, keys } = terms[0];
  const ahead = ({ later }: MaskShape): string => {
    if (later === 0) return 'keys up to its own';
    if (later < 0) return `only keys at least ${-later} before its own`;
    return later > queries / 2 ? 'later keys' : counted(later, 'later key');
  };
  const window = ({ isWindowed, earlier }: MaskShape): string =>
    isWindowed ? `a window of ${counted(earlier + 1, 'key')}` : 'no window';
  const differing = upTo(queries * keys).filter(
    (at) => isSeen(terms[0].values[at]) !== isSeen(terms[1].values[at]),
  );
  if (differing.length === 0)
    return 'B and A fill the scores of a query that sees no key with different values';
  if (differing.length === queries * keys)
    return "B's mask is the inverse of A's: it hides the keys that A shows";
  const isBlind = (query: number): boolean =>
    !terms[1].values.subarray(query * keys, (query + 1) * keys).some(isSeen);
  if (
    queries === keys &&
    a.padding.length > 0 &&
    b.padding.length === 0 &&
    a.padding.every(isBlind)
  )
    return `In sample ${sample}, B masks the queries at padding, and A the keys`;
  const isOfPadding = (at: number): boolean =>
    a.padding.includes(Math.floor(at / keys) + keys - queries);
  const reach = differing.every(isOfPadding) ? ', which changes only the outputs at padding' : '';
  const padding = new Set([...a.padding, ...b.padding]);
  if (differing.every((at) => padding.has(at % keys)) && (queries > 1 || sample > 0))
    return `In sample ${sample}, B hides ${b.padding.length > 0 ? counted(b.padding.length, 'key') : 'no key'} as padding, and A hides ${a.padding.length || 'none'}${reach}`;
  if (ahead(a) !== ahead(b)) return `In B a query sees ${ahead(b)}, and in A ${ahead(a)}`;
  if (window(a) !== window(b)) return `B has ${window(b)}, and A has ${window(a)}`;
  return `In sample ${sample}, B's mask differs from A's on ${counted(differing.length, 'score')}${reach}`;
}

function maskSuspects(
  { own, call, trace }: Model,
  shape: MaskShape,
  other: MaskShape,
): (Operation | undefined)[] {
  const constants = own.filter((each) => isConstant(each) && each.location);
  const deciding = named(constants, /^(tri[lu]|[lg][te])$/);
  const { earlier } = shape;
  const isWindow = shape.isWindowed && (shape.earlier !== other.earlier || !other.isWindowed);
  const windows = isWindow
    ? given(
        constants.filter(({ name }) => name !== 'arange'),
        [earlier, earlier + 1],
        0,
      )
    : [];
  const fills = named(own, /masked_fill|where|add/).filter((each) => !isConstant(each));
  const isOfPadding = shape.padding.length !== other.padding.length && shape.later >= 0;
  const last = own.at(-1);
  const softmax = own.find(({ location }) => location?.line === call.site.location?.line);
  const fill = (weakFillIn(call) ?? call.written?.terms.find(({ how }) => how === 'discarded'))
    ?.location;
  const weak = trace.operations.filter(
    ({ location }) => fill && location?.line === fill.line && location.file === fill.file,
  );
  // A triangle that was made before the pass is right, unless it hides other keys than it should.
  const start = trace.operations.find((each) => !isConstant(each))?.id ?? 0;
  const isInverse = shape.seen + other.seen === shape.cells && shape.later !== other.later;
  const isTriangleWrong = shape.later !== other.later && shape.seen < shape.cells;
  return [
    ...weak,
    ...(isInverse ? named(constants, /^(invert|logical_not|eq|ne)$/).reverse() : []),
    ...windows,
    ...(isOfPadding ? [...fills, last] : []),
    ...deciding.filter(({ id }) => id > start || isTriangleWrong),
    ...fills,
    softmax,
    last,
    ...constants,
  ];
}
