// The tile products for a driver that runs threads on a CPU's vector lanes. There, a load that
// differs between lanes costs dozens of instructions, and workgroup memory is no faster than any
// other. So a thread keeps its columns of the right tile in a private array, for as many products as
// share that tile, and reads the left tile one value for all lanes.

alias Quads = array<vec4f, QUADS>;

var<private> held: array<Quads, TILE>;

fn columns_of(thread: u32, quad: u32) -> vec4u {
  return (4u * quad + FOUR) * THREADS + thread;
}

fn hold(product: Product, thread: u32) {
  for (var i = 0u; i < TILE; i++) {
    if (i == in_whole_parts(product.depth)) {
      break;
    }
    for (var r = 0u; r < QUADS; r++) { // unrolled
      held[i][r] = right_values(product, i, columns_of(thread, r));
    }
  }
}

fn row_times_held(product: Product, row: u32) -> Quads {
  let start = product.left.start + row * product.left.row_stride;
  var totals = Quads();
  for (var part = 0u; part < TILE / PART; part++) { // unrolled
    if (part == 0u || part * PART < product.depth) {
      var sums = Quads();
      for (var i = 0u; i < PART; i++) { // unrolled
        // Past the depth `held` is zero, and the other passes leave only finite values there.
        let value = vec4f(left[start + (part * PART + i) * product.left.column_stride]);
        for (var r = 0u; r < QUADS; r++) { // unrolled
          sums[r] = fma(held[part * PART + i][r], value, sums[r]);
        }
      }
      for (var r = 0u; r < QUADS; r++) { // unrolled
        totals[r] += sums[r];
      }
    }
  }
  return totals;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let chain = record_of(group);
  var held_start = 0u;
  for (var index = 0u; index < table[chain]; index++) {
    let product = product_of(chain, index);
    if (index == 0u || product.right.start != held_start) {
      hold(product, thread);
      held_start = product.right.start;
    }
    for (var row = 0u; row < TILE; row++) {
      if (row == product.rows) {
        break;
      }
      let sums = row_times_held(product, row);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        write(product, row, columns_of(thread, r), sums[r]);
      }
    }
  }
}
