// dK = scale * dS^T Q and dV = P^T dO. A thread owns a key; Q and dO go by, a tile at a time.

@group(0) @binding(6) var<storage, read> grad_out: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> dk: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dv: array<vec4f>;

var<workgroup> q_tile: array<vec4f, TILE * HEAD_VECS>;
var<workgroup> grad_tile: array<vec4f, TILE * VALUE_VECS>;

fn stage_queries(first_query: u32, count: u32, thread: u32) {
  workgroupBarrier();
  for (var i = thread; i < count * HEAD_VECS; i += GROUP) {
    q_tile[i] = q[first_query * HEAD_VECS + i];
  }
  for (var i = thread; i < count * VALUE_VECS; i += GROUP) {
    grad_tile[i] = grad_out[first_query * VALUE_VECS + i];
  }
  workgroupBarrier();
}

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_key = block.key_start + group.x * GROUP;
  let key = min(first_key + thread, block.key_end - 1u);

  var k_row: array<vec4f, HEAD_VECS>;
  var v_row: array<vec4f, VALUE_VECS>;
  var dk_total: array<vec4f, HEAD_VECS>;
  var dv_total: array<vec4f, VALUE_VECS>;
  for (var d = 0u; d < HEAD_VECS; d++) {
    k_row[d] = k[key * HEAD_VECS + d];
  }
  for (var d = 0u; d < VALUE_VECS; d++) {
    v_row[d] = v[key * VALUE_VECS + d];
  }

  let query_start = select(block.query_start, max(block.query_start, first_key), block.causal != 0u);
  for (var first_query = query_start; first_query < block.query_end; first_query += TILE) {
    let count = min(TILE, block.query_end - first_query);
    stage_queries(first_query, count, thread);
    for (var i = 0u; i < count; i++) {
      let bits = bias_bits(first_query + i, key);
      if (!is_visible(first_query + i, key, bits)) {
        continue;
      }
      var products = vec4f();
      for (var d = 0u; d < HEAD_VECS; d++) {
        products = fma(q_tile[i * HEAD_VECS + d], k_row[d], products);
      }
      var dp_products = vec4f();
      for (var d = 0u; d < VALUE_VECS; d++) {
        dp_products = fma(grad_tile[i * VALUE_VECS + d], v_row[d], dp_products);
      }
      let row = rows[first_query + i];
      let weight = relative_weight(score_of(products, bits), row.max) / row.sum;
      let ds = weight * rounded(sum_lanes(dp_products) - row.delta);
      for (var d = 0u; d < HEAD_VECS; d++) {
        dk_total[d] += ds * q_tile[i * HEAD_VECS + d];
      }
      for (var d = 0u; d < VALUE_VECS; d++) {
        dv_total[d] += weight * grad_tile[i * VALUE_VECS + d];
      }
    }
  }

  if (first_key + thread < block.key_end) {
    for (var d = 0u; d < HEAD_VECS; d++) {
      dk[key * HEAD_VECS + d] += dk_total[d] * block.scale;
    }
    for (var d = 0u; d < VALUE_VECS; d++) {
      dv[key * VALUE_VECS + d] += dv_total[d];
    }
  }
}
