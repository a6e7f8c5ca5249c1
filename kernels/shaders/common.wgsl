// What every pass shares. The host declares the constants of gpu/tiling.ts.
//
// A workgroup owns one tile of one side, queries or keys, while the other side's tiles go by. A
// thread has QUADS vec4s of the own rows, and SPAN of the other tile's rows. LANES threads share
// their own rows.
//
// Give every `var` in a loop a value: Dawn does not zero it again on the next iteration.

const SPAN = TILE / LANES;
const THREADS = TILE / (4u * QUADS) * LANES;

// One dispatch covers one region of the query-by-key grid, so that none runs for long.
struct Region {
  query_tiles: u32,
  key_tiles: u32,
  first_key: u32,
  // Widths, in vec4s.
  head_blocks: u32,
  value_blocks: u32,
  has_dropout: u32,
  // How many keys the statistics add up in one slot.
  run: u32,
  zero: u32,
  scale: f32,
  soft_cap: f32,
  // 1 / (1 - p). It is applied last, so that dP and delta still cancel in a one-hot row.
  keep_scale: f32,
}

struct Query {
  // Its first key, the key past its last, the key on its diagonal, and ALiBi's slope.
  span: vec4f,
  // The largest score, the sum of exp(score - that), and dO . O. The sum is 0 until a key is seen.
  softmax: vec4f,
}

@group(0) @binding(0) var<uniform> region: Region;
// q and dO, or k and v. gpu/layout.ts lays them out.
@group(0) @binding(1) var<storage, read> own: array<vec4f>;
@group(0) @binding(2) var<storage, read> other: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> queries: array<Query>;
// gpu/masks.ts lays this out.
@group(0) @binding(4) var<storage, read> masks: array<u32>;
// dQ and O, or dK and dV.
@group(0) @binding(5) var<storage, read_write> results: array<vec4f>;

// A value for each of a thread's own rows.
alias Quads = array<vec4f, QUADS>;

const FOUR = vec4u(0u, 1u, 2u, 3u);

var<private> thread: u32;

fn lane() -> u32 {
  return thread % LANES;
}

// Which four of the own tile's rows the thread's r-th vec4 stands for.
fn quad(r: u32) -> u32 {
  return thread / LANES * QUADS + r;
}

// Which of the other tile's rows is the thread's j-th.
fn other_row(j: u32) -> u32 {
  return lane() * SPAN + j;
}

fn splat(value: f32) -> Quads {
  var all = Quads();
  for (var r = 0u; r < QUADS; r++) { // unrolled
    all[r] = vec4f(value);
  }
  return all;
}

// Pins a rounding step. Forward and backward must compute a score to the same bit: at 4e8, one
// fused multiply-add in only one of them changes a weight by a factor of e^16.
fn rounded(x: vec4f) -> vec4f {
  return bitcast<vec4f>(bitcast<vec4u>(x) ^ vec4u(region.zero));
}

// Each side has a matrix as wide as the head, and one as wide as the values.
const HEAD = 0u;
const VALUE = 1u;

// Where a tile of a matrix starts: row by row, and again dimension by dimension.
struct Matrix {
  rows: u32,
  columns: u32,
  blocks: u32,
}

fn matrix_at(tile: u32, which: u32) -> Matrix {
  let blocks = select(region.head_blocks, region.value_blocks, which == VALUE);
  let start = 2u * TILE * (tile * (region.head_blocks + region.value_blocks) + which * region.head_blocks);
  return Matrix(start, start + TILE * blocks, blocks);
}

fn other_tiles() -> u32 {
  return select(region.query_tiles, region.key_tiles, OWNS_QUERIES);
}

// Tiles are numbered through the heads of a dispatch, which lie along y.
fn own_tile(group: vec3u) -> u32 {
  return group.y * select(region.key_tiles, region.query_tiles, OWNS_QUERIES) + group.x;
}

fn other_tile(group: vec3u, t: u32) -> u32 {
  return group.y * other_tiles() + t;
}

fn own_matrix(group: vec3u, which: u32) -> Matrix {
  return matrix_at(own_tile(group), which);
}

fn other_matrix(group: vec3u, t: u32, which: u32) -> Matrix {
  return matrix_at(other_tile(group, t), which);
}

// Results have only the rows.
fn result_matrix(group: vec3u, which: u32) -> Matrix {
  let matrix = own_matrix(group, which);
  return Matrix(matrix.rows / 2u, 0u, matrix.blocks);
}

// result = result * kept + totals, for four rows and four dimensions. A column is a dimension.
fn add_block(result: Matrix, rows: u32, block: u32, kept: vec4f, totals: mat4x4f) {
  let by_row = transpose(totals);
  for (var i = 0u; i < 4u; i++) { // unrolled
    let at = result.rows + (4u * rows + i) * result.blocks + block;
    results[at] = results[at] * kept[i] + by_row[i];
  }
}
