// dQ = scale * dS K, where dS = P (dP - delta). Also leaves delta in `rows` for the pass on keys.

@group(0) @binding(6) var<storage, read> grad_out: array<vec4f>;
@group(0) @binding(7) var<storage, read> out: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dq: array<vec4f>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_query = block.query_start + group.x * GROUP;
  let query = min(first_query + thread, block.query_end - 1u);

  let row = rows[query];
  var q_row: array<vec4f, HEAD_VECS>;
  var grad_row: array<vec4f, VALUE_VECS>;
  var total: array<vec4f, HEAD_VECS>;
  for (var d = 0u; d < HEAD_VECS; d++) {
    q_row[d] = q[query * HEAD_VECS + d];
  }
  // Summed in the same order as dP, so that the two cancel exactly in a one-hot row.
  var delta_products = vec4f();
  for (var d = 0u; d < VALUE_VECS; d++) {
    grad_row[d] = grad_out[query * VALUE_VECS + d];
    delta_products = fma(grad_row[d], out[query * VALUE_VECS + d], delta_products);
  }
  let delta = sum_lanes(delta_products);

  let key_end = last_key(first_query);
  for (var first_key = block.key_start; first_key < key_end; first_key += TILE) {
    let count = min(TILE, key_end - first_key);
    stage_keys(first_key, count, thread);
    for (var j = 0u; j < count; j++) {
      let bits = bias_bits(query, first_key + j);
      if (!is_visible(query, first_key + j, bits)) {
        continue;
      }
      var products = vec4f();
      for (var d = 0u; d < HEAD_VECS; d++) {
        products = fma(q_row[d], k_tile[j * HEAD_VECS + d], products);
      }
      var dp_products = vec4f();
      for (var d = 0u; d < VALUE_VECS; d++) {
        dp_products = fma(grad_row[d], v_tile[j * VALUE_VECS + d], dp_products);
      }
      let weight = relative_weight(score_of(products, bits), row.max) / row.sum;
      let ds = weight * rounded(sum_lanes(dp_products) - delta);
      for (var d = 0u; d < HEAD_VECS; d++) {
        total[d] += ds * k_tile[j * HEAD_VECS + d];
      }
    }
  }

  if (first_query + thread < block.query_end) {
    rows[query].delta = delta;
    for (var d = 0u; d < HEAD_VECS; d++) {
      dq[query * HEAD_VECS + d] += total[d] * block.scale;
    }
  }
}
