// Divides the output by the row sums, and takes delta = dO . O. A thread has one query.

const OWNS_QUERIES = true;

@compute @workgroup_size(TILE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) row: u32) {
  let grad_out = own_matrix(group, VALUE);
  let out = result_matrix(group, VALUE);
  let query = TILE * own_tile(group) + row;
  let sum = max(queries[query].softmax.y, 1.0);
  // Summed in the same order as dP, so that the two cancel exactly in a one-hot row.
  var delta = 0.0;
  for (var first = 0u; first < out.blocks; first += PART_BLOCKS) {
    var part = 0.0;
    for (var block = first; block < min(first + PART_BLOCKS, out.blocks); block++) {
      let at = row * out.blocks + block;
      let a = own[grad_out.rows + at];
      let b = rounded(results[out.rows + at] / sum);
      results[out.rows + at] = b * region.keep_scale;
      part = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, part))));
    }
    delta += rounded(vec4f(part)).x;
  }
  queries[query].softmax.z = delta;
}
