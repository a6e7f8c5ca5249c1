// Shared by the three passes. The host declares these constants before it:
//   HEAD_VECS, VALUE_VECS  vec4s in a row of Q or K, and of V or the output
//   GROUP                  threads in a workgroup; each owns one row
//   TILE                   rows of the other side staged in workgroup memory at a time

// One dispatch covers one block of the query-by-key grid, so that none runs for long.
struct Block {
  query_start: u32,
  query_end: u32,
  key_start: u32,
  key_end: u32,
  causal: u32,
  has_bias: u32,
  bias_row_stride: u32,
  zero: u32,
  scale: f32,
}

// A query's softmax, with maximum and sum apart. A sum of 0 means that it has seen no key.
struct Row {
  max: f32,
  sum: f32,
  // dO . O, the weighted mean of the row's dP.
  delta: f32,
}

@group(0) @binding(0) var<uniform> block: Block;
@group(0) @binding(1) var<storage, read> q: array<vec4f>;
@group(0) @binding(2) var<storage, read> k: array<vec4f>;
@group(0) @binding(3) var<storage, read> v: array<vec4f>;
// This block's query rows only. Held as bits, because drivers disagree about infinities.
@group(0) @binding(4) var<storage, read> bias: array<u32>;
@group(0) @binding(5) var<storage, read_write> rows: array<Row>;

const NEGATIVE_INFINITY_BITS = 0xff800000u;
const LOWEST = -0x1.fffffep127f;

// Pins a rounding step. Forward and backward must compute a score to the same bit: at 4e8, one
// fused multiply-add in only one of them changes a weight by a factor of e^16.
fn rounded(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ block.zero);
}

fn sum_lanes(x: vec4f) -> f32 {
  return rounded(rounded(x.x + x.y) + rounded(x.z + x.w));
}

fn bias_bits(query: u32, key: u32) -> u32 {
  if (block.has_bias == 0u) {
    return 0u;
  }
  return bias[(query - block.query_start) * block.bias_row_stride + key];
}

fn is_visible(query: u32, key: u32, bits: u32) -> bool {
  return bits != NEGATIVE_INFINITY_BITS && (block.causal == 0u || key <= query);
}

fn score_of(products: vec4f, bits: u32) -> f32 {
  return rounded(rounded(sum_lanes(products) * block.scale) + bitcast<f32>(bits));
}

// exp(score - max), with the range tested first.
fn relative_weight(score: f32, row_max: f32) -> f32 {
  let gap = min(score - row_max, 0.0);
  return select(exp(max(gap, -87.0)), 0.0, gap < -87.0);
}

// Where a workgroup of queries can stop: under a causal mask, later tiles are empty.
fn last_key(first_query: u32) -> u32 {
  return select(block.key_end, min(block.key_end, first_query + GROUP), block.causal != 0u);
}
