// The tile products for a driver that runs threads on a CPU's vector lanes. There, a load that
// differs between lanes costs dozens of instructions, and workgroup memory is no faster than any
// other. So a thread keeps its own rows in private arrays and reads the other side one value for
// all lanes. Each product is one short, unrolled loop that fits the CPU's decoded-instruction cache.

// The thread's own rows, by dimension.
alias Held = array<Quads, WIDTH>;
alias Totals = array<Quads, WIDTH>;

// A dot product is summed in parts of this many blocks, which keeps a wide one accurate.
const PART_BLOCKS = 8u;

var<private> cells: array<Quads, TILE>;

fn cell(j: u32) -> Quads {
  return cells[j];
}

fn set_cell(j: u32, values: Quads) {
  cells[j] = values;
}

fn max_across_lanes(values: Quads) -> Quads {
  return values;
}

fn sum_across_lanes(values: Quads) -> Quads {
  return values;
}

fn hold(held: ptr<function, Held>, mine: Matrix) {
  for (var d = 0u; d < 4u * mine.blocks; d++) {
    for (var r = 0u; r < QUADS; r++) { // unrolled
      held[d][r] = own[mine.columns + d * TILE / 4u + quad(r)];
    }
  }
}

fn multiply(held: ptr<function, Held>, theirs: Matrix) {}

fn product(held: ptr<function, Held>, theirs: Matrix, j: u32) -> Quads {
  var total = Quads();
  let row = theirs.rows + j * theirs.blocks;
  for (var part = 0u; part < WIDTH / 4u / PART_BLOCKS; part++) { // unrolled
    // Past the real width `held` is zero, so what is read there does not matter.
    if (part == 0u || part * PART_BLOCKS < theirs.blocks) {
      var sums = Quads();
      for (var block = 0u; block < PART_BLOCKS; block++) { // unrolled
        let values = other[row + part * PART_BLOCKS + block];
        for (var i = 0u; i < 4u; i++) { // unrolled
          for (var r = 0u; r < QUADS; r++) { // unrolled
            sums[r] = fma(held[4u * (part * PART_BLOCKS + block) + i][r], vec4f(values[i]), sums[r]);
          }
        }
      }
      for (var r = 0u; r < QUADS; r++) { // unrolled
        total[r] += rounded(sums[r]);
      }
    }
  }
  return total;
}

fn add_weighted_rows(totals: ptr<function, Totals>, kept: Quads, theirs: Matrix) {
  for (var d = 0u; d < 4u * theirs.blocks; d++) {
    var sums = Quads();
    let column = theirs.columns + d * TILE / 4u;
    for (var block = 0u; block < TILE / 4u; block++) { // unrolled
      let values = other[column + block];
      for (var i = 0u; i < 4u; i++) { // unrolled
        for (var r = 0u; r < QUADS; r++) { // unrolled
          sums[r] = fma(cells[4u * block + i][r], vec4f(values[i]), sums[r]);
        }
      }
    }
    for (var r = 0u; r < QUADS; r++) { // unrolled
      totals[d][r] = fma(totals[d][r], kept[r], sums[r]);
    }
  }
}

fn add_to_result(result: Matrix, kept: Quads, totals: ptr<function, Totals>) {
  for (var i = 0u; i < QUADS * result.blocks; i++) {
    let r = i % QUADS;
    let d = i / QUADS * 4u;
    add_block(result, quad(r), i / QUADS, kept[r], mat4x4f(totals[d][r], totals[d + 1u][r], totals[d + 2u][r], totals[d + 3u][r]));
  }
}
