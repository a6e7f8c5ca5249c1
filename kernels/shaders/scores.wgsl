// From dot products to scores and weights, four cells at a time.

// Marks a hidden score. The host keeps every other above it, and NaN and Inf out altogether.
const HIDDEN = vec4f(-0x1.fffffep127f);

const EMPTY = 0u;
const UNBIASED = 1u;

struct Tile {
  // EMPTY, UNBIASED, or where its biases are in `masks`.
  bias: u32,
  // Where dropout's ones and zeros are.
  keep: u32,
  first_key: u32,
}

fn tile_at(group: vec3u, t: u32) -> Tile {
  let query_tile = select(other_tile(group, t), own_tile(group), OWNS_QUERIES);
  let key_tile = select(group.x, t, OWNS_QUERIES);
  let entry = 2u * (query_tile * region.key_tiles + key_tile);
  return Tile(masks[entry], masks[entry + 1u], region.first_key + TILE * key_tile);
}

// The `Query` of each of four cells, with its row in the tile.
struct Queries {
  row: vec4u,
  start: vec4f,
  end: vec4f,
  diagonal: vec4f,
  slope: vec4f,
  max: vec4f,
  sum: vec4f,
  delta: vec4f,
}

fn queries_from(row: vec4u, a: Query, b: Query, c: Query, d: Query) -> Queries {
  let span = transpose(mat4x4f(a.span, b.span, c.span, d.span));
  let softmax = transpose(mat4x4f(a.softmax, b.softmax, c.softmax, d.softmax));
  return Queries(row, span[0], span[1], span[2], span[3], softmax[0], softmax[1], softmax[2]);
}

fn own_queries(group: vec3u) -> array<Queries, QUADS> {
  var all: array<Queries, QUADS>;
  for (var r = 0u; r < QUADS; r++) { // unrolled
    let at = TILE * own_tile(group) + 4u * quad(r);
    all[r] = queries_from(4u * quad(r) + FOUR, queries[at], queries[at + 1u], queries[at + 2u], queries[at + 3u]);
  }
  return all;
}

fn other_query(group: vec3u, t: u32, j: u32) -> Queries {
  let query = queries[TILE * other_tile(group, t) + other_row(j)];
  return queries_from(vec4u(other_row(j)), query, query, query, query);
}

fn mask_values(start: u32, rows: vec4u, keys: vec4u) -> vec4f {
  let at = start + TILE * rows + keys;
  return bitcast<vec4f>(vec4u(masks[at.x], masks[at.y], masks[at.z], masks[at.w]));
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
  // The soft cap's derivative.
  cap_slope: vec4f,
}

// `keys` are numbered within the tile.
fn scores_of(products: vec4f, query: Queries, keys: vec4u, tile: Tile) -> Scores {
  var values = rounded(products * region.scale);
  var cap_slope = vec4f(1.0);
  if (region.soft_cap != 0.0) {
    let squashed = rounded(precise_tanh(values / region.soft_cap));
    values = rounded(squashed * region.soft_cap);
    cap_slope = (1.0 - squashed) * (1.0 + squashed);
  }
  let position = vec4f(vec4i(tile.first_key + keys));
  var visible = (position >= query.start) & (position < query.end);
  values = rounded(values - rounded(query.slope * abs(position - query.diagonal)));
  if (tile.bias != UNBIASED) {
    let bias = mask_values(tile.bias, query.row, keys);
    visible &= bias > HIDDEN;
    values = rounded(values + bias);
  }
  return Scores(select(HIDDEN, values, visible), cap_slope);
}

// exp(score - max), with the range tested first.
fn relative_weight(score: vec4f, row_max: vec4f) -> vec4f {
  let gap = min(score - row_max, vec4f());
  return select(vec4f(), exp(max(gap, vec4f(-87.0))), (gap >= vec4f(-87.0)) & (score > HIDDEN));
}

// A row that has seen a key has a sum of at least 1.
fn weight_of(score: vec4f, query: Queries) -> vec4f {
  return relative_weight(score, query.max) / max(query.sum, vec4f(1.0));
}

fn after_dropout(x: vec4f, query: Queries, keys: vec4u, tile: Tile) -> vec4f {
  if (region.has_dropout == 0u) {
    return x;
  }
  return x * mask_values(tile.keep, query.row, keys);
}

// dS = P (dP - delta), from dO . v.
fn score_gradient(weight: vec4f, products: vec4f, query: Queries, keys: vec4u, tile: Tile) -> vec4f {
  let centred = rounded(rounded(after_dropout(products, query, keys, tile)) - query.delta);
  return weight * centred * region.keep_scale;
}
