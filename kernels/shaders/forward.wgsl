// Online softmax. `rows` and `out` carry each query's state from one block of keys to the next.

@group(0) @binding(6) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_query = block.query_start + group.x * GROUP;
  // Threads past the end repeat the last query, since all must reach the barriers.
  let query = min(first_query + thread, block.query_end - 1u);

  var row = rows[query];
  row.max = select(row.max, LOWEST, row.sum == 0.0);
  var q_row: array<vec4f, HEAD_VECS>;
  var total: array<vec4f, VALUE_VECS>;
  for (var d = 0u; d < HEAD_VECS; d++) {
    q_row[d] = q[query * HEAD_VECS + d];
  }
  for (var d = 0u; d < VALUE_VECS; d++) {
    total[d] = out[query * VALUE_VECS + d] * row.sum;
  }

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
      let score = score_of(products, bits);
      let new_max = max(row.max, score);
      let kept = relative_weight(row.max, new_max);
      let weight = relative_weight(score, new_max);
      row.max = new_max;
      row.sum = row.sum * kept + weight;
      for (var d = 0u; d < VALUE_VECS; d++) {
        total[d] = total[d] * kept + weight * v_tile[j * VALUE_VECS + d];
      }
    }
  }

  if (first_query + thread < block.query_end && row.sum > 0.0) {
    rows[query] = row;
    for (var d = 0u; d < VALUE_VECS; d++) {
      out[query * VALUE_VECS + d] = total[d] / row.sum;
    }
  }
}
