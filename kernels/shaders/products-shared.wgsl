// The tile products for a real GPU. Both tiles pass through workgroup memory, and each thread builds
// a 4 x 4 block in registers: 16 multiply-adds for two vec4 reads. The tile is square in threads, so
// QUADS is 1 and LANES is TILE / 4.

// By depth, and then by four rows or columns.
var<workgroup> staged_left: array<vec4f, TILE * LANES>;
var<workgroup> staged_right: array<vec4f, TILE * LANES>;

fn stage(product: Product, thread: u32) {
  let transposed = Matrix(product.left.start, product.left.column_stride, product.left.row_stride);
  let four = 4u * (thread % LANES) + FOUR;
  for (var at = thread; at < product.depth * LANES; at += THREADS) {
    let source = addresses(transposed, at / LANES, min(four, vec4u(product.rows - 1u)));
    staged_left[at] = vec4f(left[source.x], left[source.y], left[source.z], left[source.w]);
    staged_right[at] = right_values(product, at / LANES, four);
  }
}

// Each of the matrix's vectors is a row of the block.
fn block_of(depth: u32, thread: u32) -> mat4x4f {
  var totals = mat4x4f();
  for (var first = 0u; first < depth; first += PART) {
    let end = min(first + PART, depth);
    var sums = mat4x4f();
    for (var i = first; i < end; i++) {
      let a = staged_left[i * LANES + thread / LANES];
      let b = staged_right[i * LANES + thread % LANES];
      sums = mat4x4f(fma(a.xxxx, b, sums[0]), fma(a.yyyy, b, sums[1]), fma(a.zzzz, b, sums[2]), fma(a.wwww, b, sums[3]));
    }
    totals += sums;
  }
  return totals;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let chain = record_of(group);
  let length = table[chain];
  for (var index = 0u; index < length; index++) {
    let product = product_of(chain, index);
    workgroupBarrier();
    stage(product, thread);
    workgroupBarrier();
    let block = block_of(product.depth, thread);
    for (var i = 0u; i < 4u; i++) { // unrolled
      let row = 4u * (thread / LANES) + i;
      if (row < product.rows) {
        write(product, row, 4u * (thread % LANES) + FOUR, block[i]);
      }
    }
  }
}
