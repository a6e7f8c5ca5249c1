/** Which keys a query sees, and what is added to their scores. */
import type { Head, Range } from './attention';
import { selectRows } from './rows';

/** The keys that causality, the window and packing leave to a query. */
export interface Span extends Range {
  /** The key that lines up with the query. It may lie outside the span. */
  diagonal: number;
}

export function spanOf(head: Head, query: number): Span {
  const { queryOffsets = [0, head.queries], keyOffsets = [0, head.keys] } = head.packing ?? {};
  const sequence = lastNotAbove(queryOffsets, query);
  if (sequence < 0 || sequence === queryOffsets.length - 1)
    return { start: 0, end: 0, diagonal: 0 };
  const anchor = head.corner === 'bottom-right' ? sequence + 1 : sequence;
  const diagonal = query - queryOffsets[anchor] + keyOffsets[anchor];
  const { before = Infinity, after = Infinity } = head.window ?? {};
  const start = Math.max(keyOffsets[sequence], diagonal - before);
  const end = Math.min(keyOffsets[sequence + 1], diagonal + (head.causal ? 0 : after) + 1);
  return start < end ? { start, end, diagonal } : { start: 0, end: 0, diagonal };
}

function lastNotAbove(sorted: number[], value: number): number {
  let [low, high] = [-1, sorted.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle;
    else high = middle;
  }
  return low;
}

export function isInVisibleBlock({ blocks, keys }: Head, query: number, key: number): boolean {
  if (!blocks) return true;
  const row = Math.floor(query / blocks.queries) * Math.ceil(keys / blocks.keys);
  return blocks.visible[row + Math.floor(key / blocks.keys)] !== 0;
}

/** Every mask and bias of one query as a single additive row. */
export function biasRow(head: Head, query: number, row: Float64Array): Span {
  const { bias, alibiSlope = 0 } = head;
  const span = spanOf(head, query);
  row.fill(-Infinity);
  for (let key = span.start; key < span.end; key++) {
    if (!isInVisibleBlock(head, query, key)) continue;
    const given = bias ? bias.values[query * bias.rowStride + key] : 0;
    row[key] = given - alibiSlope * Math.abs(key - span.diagonal);
  }
  return span;
}

/** What dropout multiplies a weight by. */
export function keepFactor({ dropout, keys }: Head, query: number, key: number): number {
  if (!dropout) return 1;
  return dropout.keep[query * keys + key] ? 1 / (1 - dropout.probability) : 0;
}

/** Multiply-adds in a forward and backward pass, near enough to plan by. */
export function workOf(head: Head): number {
  let pairs = 0;
  for (let query = 0; query < head.queries; query++) {
    const { start, end } = spanOf(head, query);
    pairs += end - start;
  }
  return pairs * 3 * (head.headDim + head.valueDim);
}

/** Some queries of a head, as a head. Their output and dQ do not depend on the other queries. */
export function withQueries(head: Head, queries: number[]): Head {
  const { keys, headDim, valueDim, scale, softCap, k, v, dropout } = head;
  const values = new Float64Array(queries.length * keys);
  queries.forEach((query, at) => biasRow(head, query, values.subarray(at * keys, (at + 1) * keys)));
  return {
    queries: queries.length,
    keys,
    headDim,
    valueDim,
    scale,
    softCap,
    k,
    v,
    causal: false,
    q: selectRows(head.q, headDim, queries),
    gradOut: head.gradOut && selectRows(head.gradOut, valueDim, queries),
    bias: { values, rowStride: keys },
    dropout: dropout && {
      probability: dropout.probability,
      keep: values.map(
        (_, at) => dropout.keep[queries[Math.floor(at / keys)] * keys + (at % keys)],
      ),
    },
  };
}
