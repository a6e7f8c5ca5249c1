/** Solves for the rotary positions that turn one tensor into another. */
import { errorOf, type Heads, matrixAt, upTo } from './heads';
import { anglesOf, PAIRINGS, pairOf, type RotaryLayout, rotated, type Rotation } from './rotation';

export interface RotaryHints {
  /** How many dimensions may be rotated. */
  sizes: number[];
  /** Of a result, relative to its norm. */
  tolerance: number;
  /** Where the values leave it open, as at position 0 or in one row, it is taken to be like these. */
  like: Rotation[];
  /** Of a single row, if it is like none of those. */
  position: number;
}

interface Measured {
  layout: RotaryLayout;
  angles: Float64Array;
  amplitude: number;
}

export function fitRotation(before: Heads, after: Heads, hints: RotaryHints): Rotation | undefined {
  const fits = (layout: RotaryLayout, angles: Float64Array, amplitude: number): number =>
    errorOf(rotated(before, layout, angles, amplitude).matrices, after.matrices);
  for (const measure of [anglesByPair, anglesByDimension]) {
    const likely = hints.like
      .filter(({ start, size }) => start + size <= before.width)
      .map(({ start, size, pairing, written }) => ({ start, size, pairing, written }));
    const best = [...likely, ...layoutsFor(before.width, hints.sizes)]
      .map((layout) => measure(before, after, layout))
      .map((each) => ({ ...each, error: fits(each.layout, each.angles, each.amplitude) }))
      .filter(({ error }) => error <= hints.tolerance)
      // Of layouts that fit about as well, the first is the likeliest or the smallest.
      .reduce<(Measured & { error: number }) | undefined>(
        (kept, each) => (kept && kept.error <= 1.5 * each.error + 2 ** -23 ? kept : each),
        undefined,
      );
    if (!best) continue;
    const all = parametersOf(best, before, hints, 0);
    // An angle of hundreds of radians has lost digits, even in float32.
    const limit = (each: Rotation): number => hints.tolerance + 2 ** -22 * reachOf(each);
    const isExact = (each: Rotation): boolean =>
      fits(each, anglesOf(each), each.amplitude) <= limit(each);
    const exact = all.find(isExact);
    if (exact && reachOf(exact) <= hints.position) return exact;
    // A far position with slightly other frequencies can imitate exchanged sines and cosines.
    const exchanged =
      before.rows > 1 ? parametersOf(best, before, hints, Math.PI / 2).find(isExact) : undefined;
    if (exchanged && (!exact || reachOf(exchanged) <= hints.position)) return exchanged;
    return exact ?? { ...all[all.length - 1], angles: best.angles };
  }
  return undefined;
}

function reachOf({ positions }: Rotation): number {
  return positions.reduce((most, each) => Math.max(most, Math.abs(each)), 0);
}

function layoutsFor(width: number, sizes: number[]): RotaryLayout[] {
  const even = [...new Set([...sizes, width])].filter((size) => size % 2 === 0 && size > 2);
  return even
    .filter((size) => size <= width)
    .sort((a, b) => a - b)
    .flatMap((size) => [...new Set([0, width - size])].map((start) => ({ start, size })))
    .flatMap((dims) => PAIRINGS.map((pairing) => ({ ...dims, pairing })))
    .flatMap((each) => PAIRINGS.map((written) => ({ ...each, written })));
}

/** Calls `use` with a pair's values in every head: two inputs, and then two results. */
function forEachPair(
  before: Heads,
  after: Heads,
  { start, size, pairing, written }: RotaryLayout,
  use: (values: Float64Array[], angleAt: [number, number]) => void,
): void {
  const { samples, heads, rows, width } = before;
  const values = upTo(4).map(() => new Float64Array(heads));
  for (let pair = 0; pair < size / 2; pair++) {
    const dims = [...pairOf(pairing, size, pair), ...pairOf(written, size, pair)];
    for (let token = 0; token < samples * rows; token++) {
      const [sample, at] = [Math.floor(token / rows), (token % rows) * width + start];
      for (let head = 0; head < heads; head++) {
        for (let which = 0; which < 4; which++)
          values[which][head] = matrixAt(which < 2 ? before : after, sample, head)[
            at + dims[which]
          ];
      }
      use(values, [token * size + dims[2], token * size + dims[3]]);
    }
  }
}

function dot(a: Float64Array, b: Float64Array): number {
  let sum = 0;
  for (let at = 0; at < a.length; at++) sum += a[at] * b[at];
  return sum;
}

function anglesByPair(before: Heads, after: Heads, layout: RotaryLayout): Measured {
  const angles = new Float64Array(before.samples * before.rows * layout.size);
  let [lengths, squares] = [0, 0];
  forEachPair(before, after, layout, ([a, b, c, d], [first, second]) => {
    const [cos, sin] = [dot(a, c) + dot(b, d), dot(a, d) - dot(b, c)];
    angles[first] = angles[second] = Math.atan2(sin, cos);
    lengths += Math.hypot(cos, sin);
    squares += dot(a, a) + dot(b, b);
  });
  return { layout, angles, amplitude: lengths / squares };
}

/** For code that gives a pair's two results different angles. It takes two heads to tell. */
function anglesByDimension(before: Heads, after: Heads, layout: RotaryLayout): Measured {
  const angles = new Float64Array(before.samples * before.rows * layout.size);
  const amplitudes: number[] = [];
  forEachPair(before, after, layout, ([a, b, c, d], [first, second]) => {
    const [aa, ab, bb] = [dot(a, a), dot(a, b), dot(b, b)];
    const solve = (result: Float64Array): number[] =>
      [bb * dot(a, result) - ab * dot(b, result), aa * dot(b, result) - ab * dot(a, result)].map(
        (each) => each / (aa * bb - ab * ab),
      );
    const [[cos, minusSin], [sin, otherCos]] = [solve(c), solve(d)];
    angles[first] = Math.atan2(-minusSin, cos);
    angles[second] = Math.atan2(sin, otherCos);
    amplitudes.push(Math.hypot(cos, minusSin));
  });
  return { layout, angles, amplitude: median(amplitudes) };
}

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

function wrapped(angle: number): number {
  return angle - 2 * Math.PI * Math.round(angle / (2 * Math.PI));
}

/** The ways to write the angles as positions times frequencies, the likeliest first. */
function parametersOf(
  measured: Measured,
  { samples, rows }: Heads,
  hints: RotaryHints,
  phase: number,
): Rotation[] {
  const { layout, amplitude } = measured;
  const angles = measured.angles.map((angle) => wrapped(angle - phase));
  const { size } = layout;
  const tokens = upTo(samples * rows);
  if (rows === 1) {
    const fromPosition = upTo(size).map((dim) => angles[dim] / Math.max(1, hints.position));
    const known = hints.like.filter((each) => each.size === size);
    const hinted = known.map(({ frequencies, direction }) => {
      const forOnePosition = { frequencies, positions: [1], amplitude, table: layout.written };
      return [...anglesOf({ ...layout, ...forOnePosition, direction, phase: 0 })];
    });
    return [...hinted, fromPosition].map(rotationWith);
  }
  const later = tokens.filter((token) => token % rows > 0);
  const turns = (dim: number): number[] =>
    later.map((token) => wrapped(angles[token * size + dim] - angles[(token - 1) * size + dim]));
  // Padding may have one position throughout.
  const moving = upTo(size).map(turns);
  const isMoving = later.map((_, at) =>
    moving.some((each) => Math.abs(each[at]) > hints.tolerance),
  );
  return [rotationWith(moving.map((each) => median(each.filter((_, at) => isMoving[at])) || 0))];

  /** `speeds` has each dimension's signed angle for one position. */
  function rotationWith(speeds: number[]): Rotation {
    const positions = tokens.map((token) => positionOf(angles.subarray(token * size), speeds));
    const squares = positions.reduce((sum, each) => sum + each * each, 0);
    const refined = speeds.map((speed, dim) => {
      const pull = positions.reduce(
        (sum, each, token) => sum + each * wrapped(angles[token * size + dim] - each * speed),
        0,
      );
      return speed + (pull / squares || 0);
    });
    const pairs = upTo(size / 2);
    const sizesOf = (table: Rotation['table']): number[][] =>
      pairs.map((pair) => pairOf(table, size, pair).map((dim) => Math.abs(refined[dim])));
    const spread = (table: Rotation['table']): number =>
      sizesOf(table).reduce((sum, [a, b]) => sum + Math.abs(a - b), 0);
    const table = spread('halves') < spread('neighbours') ? 'halves' : 'neighbours';
    const [first, second] = [0, 1].map(
      (member) =>
        Math.sign(
          pairs.reduce((sum, pair) => sum + refined[pairOf(layout.written, size, pair)[member]], 0),
        ) || 1,
    );
    return {
      ...layout,
      table: spread(layout.written) <= spread(table) ? layout.written : table,
      direction: [first, second],
      frequencies: sizesOf(table).map(([a, b]) => (a + b) / 2),
      positions,
      amplitude,
      phase,
    };
  }
}

/** The slow dimensions give the position roughly, which settles the whole turns of the fast ones. */
function positionOf(angles: Float64Array, speeds: number[]): number {
  const slowFirst = upTo(speeds.length).sort((a, b) => Math.abs(speeds[a]) - Math.abs(speeds[b]));
  let [position, weight] = [0, 0];
  for (const dim of slowFirst) {
    weight += speeds[dim] ** 2;
    position += (speeds[dim] * wrapped(angles[dim] - position * speeds[dim])) / weight || 0;
  }
  return Math.round(position);
}
