// From a tile's dot products to scores and weights. A workgroup has one tile, and a thread has QUADS
// vec4s of its queries. The keys go by one at a time, so that `cells` is read in order.

// For each tile, key by key: q . k and then dO . v, which weights.wgsl replaces by P and dS. After
// those comes the tile's own `Softmax` of each query.
@group(0) @binding(2) var<storage, read_write> cells: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> results: array<f32>;

// Lengths in `cells`.
const PER_KEY = TILE / 4u;
const PER_LAYER = TILE * PER_KEY;
const PER_TILE = 2u * PER_LAYER + 3u * PER_KEY;

const THREADS = PER_KEY / QUADS;

// Marks a hidden score. The host keeps every other above it.
const HIDDEN = vec4f(-0x1.fffffep127f);

// gpu/tiles.ts writes these.
struct Tile {
  // Where it is in `cells`, and how many tiles there are from it to the end of its queries' keys.
  cells: u32,
  tiles_left: u32,
  queries: u32,
  keys: u32,
  first_key: u32,
  // Where `table` has its queries' spans, its biases, and dropout's ones and zeros. 0: it has none.
  spans: u32,
  bias: u32,
  keep: u32,
  // Where `results` has its queries' `Softmax`, and how far apart the three fields are.
  softmax: u32,
  softmax_stride: u32,
  has_gradient: bool,
  scale: f32,
  soft_cap: f32,
  slope: f32,
  // 1 / (1 - p). It is applied last, so that dP and delta still cancel in a one-hot row.
  keep_scale: f32,
  // HIDDEN if it has none.
  sink: f32,
}

fn tile_at(at: u32) -> Tile {
  return Tile(
    table[at] / 4u, table[at + 1u], table[at + 2u], table[at + 3u], table[at + 4u],
    table[at + 5u], table[at + 6u], table[at + 7u],
    table[at + 8u], table[at + 9u], table[at + 10u] != 0u,
    float_at(at + 11u), float_at(at + 12u), float_at(at + 13u), float_at(at + 14u),
    float_at(at + 15u),
  );
}

// Reads one value from each of a tile's cache lines, and returns 0. A CPU then waits for many lines
// at once, where the loops over keys would wait for four at a time.
fn prefetch(tile: Tile, thread: u32) -> u32 {
  var bits = 0u;
  if (IS_ON_CPU) {
    let start = tile.cells + thread % 2u * PER_LAYER + thread / 2u * 4u;
    for (var first = 0u; first < tile.keys; first += 8u) {
      for (var i = 0u; i < 8u; i++) { // unrolled
        bits |= bitcast<u32>(cells[start + (first + i) * PER_KEY].x);
      }
    }
  }
  return bits & dispatch.zero;
}

fn table_values(at: vec4u) -> vec4f {
  return bitcast<vec4f>(vec4u(table[at.x], table[at.y], table[at.z], table[at.w]));
}

// Four queries. Keys are numbered within the tile, and a row of padding has an empty span.
struct Queries {
  quad: u32,
  rows: vec4u,
  start: vec4f,
  end: vec4f,
  diagonal: vec4f,
}

fn queries_of(tile: Tile, quad: u32) -> Queries {
  let rows = 4u * quad + FOUR;
  let at = tile.spans + rows;
  let first = f32(tile.first_key);
  return Queries(quad, rows, table_values(at) - first, table_values(at + TILE) - first, table_values(at + 2u * TILE) - first);
}

// The largest score, the sum of exp(score - that), and the mean of dP under those weights.
struct Softmax {
  max: vec4f,
  sum: vec4f,
  delta: vec4f,
}

fn result_values(at: vec4u) -> vec4f {
  return vec4f(results[at.x], results[at.y], results[at.z], results[at.w]);
}

fn softmax_of(tile: Tile, queries: Queries) -> Softmax {
  let at = tile.softmax + min(queries.rows, vec4u(tile.queries - 1u));
  return Softmax(result_values(at), result_values(at + tile.softmax_stride), result_values(at + 2u * tile.softmax_stride));
}

// Of the first layer.
fn cell_of(tile: Tile, queries: Queries, key: u32) -> u32 {
  return tile.cells + key * PER_KEY + queries.quad;
}

// A driver's tanh may be good to an absolute error only, which the cap would then multiply.
fn precise_tanh(x: vec4f) -> vec4f {
  let size = min(abs(x), vec4f(20.0));
  let square = size * size;
  // Lambert's continued fraction, cut where it is exact in float32 up to 1.
  let above = fma(fma(square + 378.0, square, vec4f(17325.0)), square, vec4f(135135.0));
  let below = fma(fma(fma(square, vec4f(28.0), vec4f(3150.0)), square, vec4f(62370.0)), square, vec4f(135135.0));
  return sign(x) * select(1.0 - 2.0 / (exp(2.0 * size) + 1.0), size * (above / below), size < vec4f(1.0));
}

struct Scores {
  values: vec4f,
  visible: vec4<bool>,
  // The soft cap's derivative.
  cap_slope: vec4f,
}

// Cells outside a span may hold anything that an earlier head left there.
fn scores_of(tile: Tile, queries: Queries, key: u32) -> Scores {
  let position = vec4f(f32(key));
  var visible = (position >= queries.start) & (position < queries.end);
  var values = rounded(select(vec4f(), cells[cell_of(tile, queries, key)], visible) * tile.scale);
  var cap_slope = vec4f(1.0);
  if (tile.soft_cap != 0.0) {
    let squashed = rounded(precise_tanh(values / tile.soft_cap));
    values = rounded(squashed * tile.soft_cap);
    cap_slope = (1.0 - squashed) * (1.0 + squashed);
  }
  values = rounded(values - rounded(tile.slope * abs(position - queries.diagonal)));
  if (tile.bias != 0u) {
    let bias = select(vec4f(), table_values(tile.bias + key * TILE + queries.rows), visible);
    visible &= bias > HIDDEN;
    values = rounded(values + bias);
  }
  return Scores(select(HIDDEN, values, visible), visible, cap_slope);
}

// exp(score - max), with the range tested first.
fn relative_weight(score: vec4f, row_max: vec4f) -> vec4f {
  let gap = min(score - row_max, vec4f());
  return select(vec4f(), exp(max(gap, vec4f(-87.0))), (gap >= vec4f(-87.0)) & (score > HIDDEN));
}

// A row that has seen a key has a sum of at least 1.
fn weight_of(scores: Scores, softmax: Softmax) -> vec4f {
  return relative_weight(scores.values, softmax.max) / max(softmax.sum, vec4f(1.0));
}

fn kept_of(tile: Tile, queries: Queries, key: u32, scores: Scores) -> vec4<bool> {
  if (tile.keep == 0u) {
    return scores.visible;
  }
  return scores.visible & (table_values(tile.keep + key * TILE + queries.rows) != vec4f());
}

// dP, but for `keep_scale`.
fn weight_gradient(tile: Tile, queries: Queries, key: u32, kept: vec4<bool>) -> vec4f {
  return select(vec4f(), cells[cell_of(tile, queries, key) + PER_LAYER], kept & vec4(tile.has_gradient));
}

// dS = P (dP - delta).
fn score_gradient(tile: Tile, weight: vec4f, dp: vec4f, softmax: Softmax) -> vec4f {
  return weight * rounded(dp - softmax.delta) * tile.keep_scale;
}
