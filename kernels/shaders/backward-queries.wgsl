// dQ = scale * dS K, where dS = P (dP - delta). Also leaves delta in `rows` for the pass on keys.

@group(0) @binding(6) var<storage, read> grad_out: Matrix;
@group(0) @binding(7) var<storage, read> out: Matrix;
@group(0) @binding(8) var<storage, read_write> dq: Matrix;

// Summed in the same order as dP, so that the two cancel exactly in a one-hot row.
fn delta_of(query: u32, row_sum: vec4f) -> vec4f {
  var sum = vec4f();
  for (var d = 0u; d < region.value_blocks; d++) {
    let a = grad_out[query / 4u * region.value_blocks + d];
    let b = out[query / 4u * region.value_blocks + d];
    sum = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))));
  }
  return rounded(normalised(sum, row_sum));
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_query = region.query_start + group.x * 4u * GROUP;
  let query = first_query + 4u * thread;
  var row = rows[query / 4u];
  row.delta = delta_of(query, row.sum);
  rows[query / 4u] = row;

  for (var key = region.key_start; key < key_limit(first_query); key += TILE) {
    let at = Place(thread, query, key);
    var products = dot_rows(&q, &k, region.head_blocks, at);
    var ds = dot_rows(&grad_out, &v, region.value_blocks, at);
    for (var j = 0u; j < TILE; j++) {
      let scores = scores_of(products[j], query + FOUR, vec4u(key + j));
      let weights = normalised(weights_of(scores, row.max), row.sum);
      ds[j] = weights * rounded(rounded(ds[j]) - row.delta) * region.scale;
    }
    add_weighted_rows(&dq, vec4f(1.0), &ds, &k, region.head_blocks, at);
  }
}
