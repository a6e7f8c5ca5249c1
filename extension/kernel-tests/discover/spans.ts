/** Which keys each query sees. With q = 0, its output is the mean of their values. */
import { groupBy } from '../../model/group-by';
import { normOf } from '../../model/matrix';
import { NO_LIMIT } from '../kernel';
import { FITS, type Output } from './observe';

export interface Band {
  before: number;
  after: number;
}

export interface Span {
  query: number;
  first: number;
  last: number;
}

const ROWS = 16;
const COLUMNS = 16;
const SHARE_THAT_MUST_AGREE = 0.85;

/** For some queries, the run of keys whose mean is its output. One that has none is left out. */
export function spansOf({ head: { queries, keys, valueDim, v }, out }: Output): Span[] {
  const width = Math.min(COLUMNS, valueDim);
  const sums = new Float64Array((keys + 1) * width);
  for (let at = 0; at < keys * width; at++)
    sums[at + width] = sums[at] + v[Math.floor(at / width) * valueDim + (at % width)];
  return sampledRows(queries).flatMap((query) => {
    const row = out.subarray(query * valueDim, query * valueDim + width);
    let least = (FITS * normOf(row)) ** 2;
    let best: Span | undefined;
    for (let first = 0; first < keys; first++) {
      for (let end = first + 1; end <= keys; end++) {
        let error = 0;
        for (let at = 0; at < width && error < least; at++)
          error +=
            ((sums[end * width + at] - sums[first * width + at]) / (end - first) - row[at]) ** 2;
        if (error < least) [least, best] = [error, { query, first, last: end - 1 }];
      }
    }
    return best ?? [];
  });
}

function sampledRows(queries: number): number[] {
  const count = Math.min(ROWS, queries);
  return Array.from({ length: count }, (_, at) =>
    Math.round((at * (queries - 1)) / (count - 1 || 1)),
  );
}

/** The most usual number of keys on each side of the diagonal. */
export function usualBand(spans: Span[], keys: number): Band {
  const mostUsual = (values: number[]): number =>
    [...groupBy(values, (each) => each)].sort(([, a], [, b]) => b.length - a.length).at(0)?.[0] ??
    NO_LIMIT;
  return {
    before: mostUsual(
      spans.filter(({ first }) => first > 0).map(({ query, first }) => query - first),
    ),
    after: mostUsual(
      spans.filter(({ last }) => last < keys - 1).map(({ query, last }) => last - query),
    ),
  };
}

/** The band that nearly all queries keep to, if there is one and it is more than the diagonal. */
export function bandOf(output: Output, spans = spansOf(output)): Band | undefined {
  const { queries, keys } = output.head;
  const band = usualBand(spans, keys);
  const agreeing = spans.filter(
    ({ query, first, last }) =>
      first === Math.max(0, query - band.before) && last === Math.min(keys - 1, query + band.after),
  );
  const isUsual = agreeing.length >= SHARE_THAT_MUST_AGREE * Math.min(ROWS, queries);
  return isUsual && band.before + band.after > 0 ? band : undefined;
}

/** Each query's output is a multiple of its own value, as when another axis is the sequence. */
export function mixesNothing({ head: { v, valueDim }, out }: Output): boolean {
  const last = v.length - valueDim;
  let [dot, own, given] = [0, 0, 0];
  for (let at = last; at < v.length; at++) {
    dot += v[at] * out[at];
    own += v[at] ** 2;
    given += out[at] ** 2;
  }
  return dot ** 2 > 0.99 * own * given;
}
