// The tile products for a real GPU. Operands pass through workgroup memory, one coalesced load per
// thread, and each thread builds a 4 x 4 block in registers: 16 multiply-adds for two vec4 reads.
// The tile is square in threads, so QUADS is 1 and SPAN is 4.

struct Held {
  columns: u32,
  // A column for each of the thread's rows of the other tile.
  products: mat4x4f,
}

// A dot product is summed in parts of this many blocks, which keeps a wide one accurate.
const PART_BLOCKS = LANES / 4u;

// A thread has every LANES-th block of four dimensions.
const STRIPES = WIDTH / 4u / LANES;
alias Totals = array<mat4x4f, STRIPES>;

var<workgroup> cells: array<vec4f, TILE * LANES>;
var<workgroup> staged_own: array<vec4f, THREADS>;
var<workgroup> staged_other: array<vec4f, THREADS>;

// Lane after lane, so that neighbouring threads write to different banks.
fn cell_index(lane: u32, j: u32) -> u32 {
  return (j * LANES + quad(0u)) * LANES + lane;
}

fn cell(j: u32) -> Quads {
  return Quads(cells[cell_index(lane(), j)]);
}

fn set_cell(j: u32, values: Quads) {
  cells[cell_index(lane(), j)] = values[0];
}

fn share(values: Quads) {
  workgroupBarrier();
  staged_own[thread] = values[0];
  workgroupBarrier();
}

fn max_across_lanes(values: Quads) -> Quads {
  share(values);
  var largest = values[0];
  for (var i = 0u; i < LANES; i++) {
    largest = max(largest, staged_own[quad(0u) * LANES + i]);
  }
  return Quads(largest);
}

fn sum_across_lanes(values: Quads) -> Quads {
  share(values);
  var sum = vec4f();
  for (var i = 0u; i < LANES; i++) {
    sum += staged_own[quad(0u) * LANES + i];
  }
  return Quads(sum);
}

fn add_outer_product(sums: mat4x4f, a: vec4f, b: vec4f) -> mat4x4f {
  return mat4x4f(fma(a, b.xxxx, sums[0]), fma(a, b.yyyy, sums[1]), fma(a, b.zzzz, sums[2]), fma(a, b.wwww, sums[3]));
}

fn hold(held: ptr<function, Held>, mine: Matrix) {
  held.columns = mine.columns;
}

fn multiply(held: ptr<function, Held>, theirs: Matrix) {
  held.products = mat4x4f();
  for (var first = 0u; first < 4u * theirs.blocks; first += LANES) {
    // Zeros past the real width.
    let at = first * LANES + thread;
    let last = TILE * theirs.blocks - 1u;
    workgroupBarrier();
    staged_own[thread] = select(vec4f(), own[held.columns + min(at, last)], at <= last);
    staged_other[thread] = other[theirs.columns + min(at, last)];
    workgroupBarrier();
    var sums = mat4x4f();
    for (var d = 0u; d < LANES; d++) { // unrolled
      sums = add_outer_product(sums, staged_own[d * LANES + quad(0u)], staged_other[d * LANES + lane()]);
    }
    held.products += mat4x4f(rounded(sums[0]), rounded(sums[1]), rounded(sums[2]), rounded(sums[3]));
  }
}

fn product(held: ptr<function, Held>, theirs: Matrix, j: u32) -> Quads {
  return Quads(held.products[j]);
}

fn add_weighted_rows(totals: ptr<function, Totals>, kept: Quads, theirs: Matrix) {
  for (var stripe = 0u; stripe * LANES < theirs.blocks; stripe++) {
    let block = min(stripe * LANES + lane(), theirs.blocks - 1u);
    var sums = mat4x4f();
    for (var j = 0u; j < SPAN; j++) {
      workgroupBarrier();
      staged_other[thread] = other[theirs.rows + (quad(0u) * SPAN + j) * theirs.blocks + block];
      workgroupBarrier();
      for (var i = 0u; i < LANES; i++) { // unrolled
        sums = add_outer_product(sums, cells[cell_index(i, j)], staged_other[i * LANES + lane()]);
      }
    }
    // Only constant indices let `totals` stay in registers.
    for (var s = 0u; s < STRIPES; s++) { // unrolled
      if (s == stripe) {
        for (var d = 0u; d < 4u; d++) { // unrolled
          totals[s][d] = fma(totals[s][d], kept[0], sums[d]);
        }
      }
    }
  }
}

fn add_to_result(result: Matrix, kept: Quads, totals: ptr<function, Totals>) {
  for (var block = lane(); block < result.blocks; block += LANES) {
    var values = mat4x4f();
    for (var s = 0u; s < STRIPES; s++) { // unrolled
      if (s == block / LANES) {
        values = totals[s];
      }
    }
    add_block(result, quad(0u), block, kept[0], values);
  }
}
