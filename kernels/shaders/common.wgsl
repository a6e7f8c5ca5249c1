// Shared by the three passes. The host declares GROUP, the threads in a workgroup, and TILE_BLOCKS.
//
// Every matrix is stored in 4 x 4 blocks, a column per dimension and a component per row. A thread
// owns four rows of one side, queries or keys, while the other side goes by a tile at a time.
// Dimensions are uniforms, so one small pipeline per pass serves every head.

// One dispatch covers one region of the query-by-key grid, so that none runs for long.
struct Region {
  query_start: u32,
  query_end: u32,
  key_start: u32,
  key_end: u32,
  head_blocks: u32,
  value_blocks: u32,
  causal: u32,
  has_bias: u32,
  bias_row_stride: u32,
  zero: u32,
  scale: f32,
}

// The softmax of four queries, with maximum and sum apart. A sum of 0 means that no key was seen.
struct Rows {
  max: vec4f,
  sum: vec4f,
  // dO . O, the weighted mean of a row's dP.
  delta: vec4f,
}

alias Matrix = array<mat4x4f>;

@group(0) @binding(0) var<uniform> region: Region;
@group(0) @binding(1) var<storage, read> q: Matrix;
@group(0) @binding(2) var<storage, read> k: Matrix;
@group(0) @binding(3) var<storage, read> v: Matrix;
// This region's query rows only. Held as bits, because drivers disagree about infinities.
@group(0) @binding(4) var<storage, read> bias: array<u32>;
@group(0) @binding(5) var<storage, read_write> rows: array<Rows>;

const NEGATIVE_INFINITY_BITS = 0xff800000u;
const LOWEST = vec4f(-0x1.fffffep127f);
const FOUR = vec4u(0u, 1u, 2u, 3u);

// Pins a rounding step. Forward and backward must compute a score to the same bit: at 4e8, one
// fused multiply-add in only one of them changes a weight by a factor of e^16.
fn rounded(x: vec4f) -> vec4f {
  return bitcast<vec4f>(bitcast<vec4u>(x) ^ vec4u(region.zero));
}

struct Scores {
  // LOWEST where hidden.
  values: vec4f,
  visible: vec4<bool>,
}

fn scores_of(products: vec4f, queries: vec4u, keys: vec4u) -> Scores {
  var visible = (queries < vec4u(region.query_end)) & (keys < vec4u(region.key_end));
  visible &= (keys <= queries) | vec4(region.causal == 0u);
  var values = rounded(products * region.scale);
  if (region.has_bias != 0u) {
    let at = select(vec4u(), (queries - region.query_start) * region.bias_row_stride + keys, visible);
    let bits = vec4u(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
    visible &= bits != vec4u(NEGATIVE_INFINITY_BITS);
    values = rounded(values + bitcast<vec4f>(select(vec4u(), bits, visible)));
  }
  return Scores(select(LOWEST, values, visible), visible);
}

// exp(score - max), with the range tested first.
fn relative_weight(score: vec4f, row_max: vec4f) -> vec4f {
  let gap = min(score - row_max, vec4f());
  return select(exp(max(gap, vec4f(-87.0))), vec4f(), gap < vec4f(-87.0));
}

// A row that has seen a key has a sum of at least 1.
fn normalised(x: vec4f, row_sum: vec4f) -> vec4f {
  return x / max(row_sum, vec4f(1.0));
}

fn weights_of(scores: Scores, row_max: vec4f) -> vec4f {
  return select(vec4f(), relative_weight(scores.values, row_max), scores.visible);
}

// Where a workgroup of queries can stop: under a causal mask, later tiles are empty.
fn key_limit(first_query: u32) -> u32 {
  return select(region.key_end, min(region.key_end, first_query + 4u * GROUP), region.causal != 0u);
}
