// dK = scale * dS^T Q and dV = P^T dO. Here a thread owns keys, and the queries go by.

@group(0) @binding(6) var<storage, read> grad_out: Matrix;
@group(0) @binding(7) var<storage, read_write> dk: Matrix;
@group(0) @binding(8) var<storage, read_write> dv: Matrix;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_key = region.key_start + group.x * 4u * GROUP;
  let key = first_key + 4u * thread;
  let first_query = select(region.query_start, max(region.query_start, first_key), region.causal != 0u);

  for (var query = first_query; query < region.query_end; query += TILE) {
    let at = Place(thread, key, query);
    var weights = dot_rows(&k, &q, region.head_blocks, at);
    var ds = dot_rows(&v, &grad_out, region.value_blocks, at);
    for (var i = 0u; i < TILE; i++) {
      let row = rows[(query + i) / 4u];
      let scores = scores_of(weights[i], vec4u(query + i), key + FOUR);
      weights[i] = normalised(weights_of(scores, vec4f(row.max[i % 4u])), vec4f(row.sum[i % 4u]));
      ds[i] = weights[i] * rounded(rounded(ds[i]) - row.delta[i % 4u]) * region.scale;
    }
    add_weighted_rows(&dk, vec4f(1.0), &ds, &q, region.head_blocks, at);
    add_weighted_rows(&dv, vec4f(1.0), &weights, &grad_out, region.value_blocks, at);
  }
}
