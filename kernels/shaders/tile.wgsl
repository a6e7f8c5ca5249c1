// The two matrix products of a tile, each through a slice of the other side in workgroup memory.

const TILE = 4u * TILE_BLOCKS;
const SLICE_BLOCKS = 16u;

// A vec4 for each of the tile's rows, with a component for each of the thread's own.
alias Tile = array<vec4f, TILE>;

// Where a thread stands: its index, its own first row, and the tile's first row.
struct Place {
  thread: u32,
  own: u32,
  other: u32,
}

var<workgroup> staged: array<mat4x4f, SLICE_BLOCKS * TILE_BLOCKS>;

fn stage(other: ptr<storage, Matrix>, width: u32, at: Place, slice: u32, count: u32) {
  workgroupBarrier();
  for (var i = at.thread; i < count * TILE_BLOCKS; i += GROUP) {
    staged[i] = other[(at.other / 4u + i % TILE_BLOCKS) * width + slice + i / TILE_BLOCKS];
  }
  workgroupBarrier();
}

// sum + a * b, one dimension after another, so that every pass rounds alike.
fn add_products(sum: vec4f, a: mat4x4f, b: vec4f) -> vec4f {
  return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sum))));
}

// The dot product of each own row with each row of the tile.
fn dot_rows(own: ptr<storage, Matrix>, other: ptr<storage, Matrix>, width: u32, at: Place) -> Tile {
  var sums: Tile;
  for (var slice = 0u; slice < width; slice += SLICE_BLOCKS) {
    let count = min(SLICE_BLOCKS, width - slice);
    stage(other, width, at, slice, count);
    for (var d = 0u; d < count; d++) {
      let mine = own[at.own / 4u * width + slice + d];
      for (var b = 0u; b < TILE_BLOCKS; b++) {
        let theirs = transpose(staged[d * TILE_BLOCKS + b]);
        sums[4u * b] = add_products(sums[4u * b], mine, theirs[0]);
        sums[4u * b + 1u] = add_products(sums[4u * b + 1u], mine, theirs[1]);
        sums[4u * b + 2u] = add_products(sums[4u * b + 2u], mine, theirs[2]);
        sums[4u * b + 3u] = add_products(sums[4u * b + 3u], mine, theirs[3]);
      }
    }
  }
  return sums;
}

// totals = totals * kept + weights * (the tile's rows), for the thread's own rows.
fn add_weighted_rows(
  totals: ptr<storage, Matrix, read_write>,
  kept: vec4f,
  weights: ptr<function, Tile>,
  other: ptr<storage, Matrix>,
  width: u32,
  at: Place,
) {
  for (var slice = 0u; slice < width; slice += SLICE_BLOCKS) {
    let count = min(SLICE_BLOCKS, width - slice);
    stage(other, width, at, slice, count);
    for (var d = 0u; d < count; d++) {
      var sum = mat4x4f();
      for (var b = 0u; b < TILE_BLOCKS; b++) {
        let four = mat4x4f(weights[4u * b], weights[4u * b + 1u], weights[4u * b + 2u], weights[4u * b + 3u]);
        sum += four * staged[d * TILE_BLOCKS + b];
      }
      let index = at.own / 4u * width + slice + d;
      let old = totals[index];
      totals[index] = mat4x4f(old[0] * kept, old[1] * kept, old[2] * kept, old[3] * kept) + sum;
    }
  }
}
