// dQ = scale * dS K.

const OWNS_QUERIES = true;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  let query = own_queries(group);
  var q: Held;
  var grad_out: Held;
  hold(&q, own_matrix(group, HEAD));
  hold(&grad_out, own_matrix(group, VALUE));
  var dq: Totals;

  for (var t = 0u; t < other_tiles(); t++) {
    let tile = tile_at(group, t);
    if (tile.bias == EMPTY) {
      continue;
    }
    let k = other_matrix(group, t, HEAD);
    let v = other_matrix(group, t, VALUE);
    multiply(&q, k);
    multiply(&grad_out, v);
    for (var j = 0u; j < SPAN; j++) {
      let key = vec4u(other_row(j));
      var weights = product(&q, k, j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        let scores = scores_of(weights[r], query[r], key, tile);
        weights[r] = weight_of(scores.values, query[r]) * scores.cap_slope * region.scale;
      }
      var ds = product(&grad_out, v, j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        ds[r] = score_gradient(weights[r], ds[r], query[r], key, tile);
      }
      set_cell(j, ds);
    }
    add_weighted_rows(&dq, splat(1.0), k);
  }
  add_to_result(result_matrix(group, HEAD), splat(1.0), &dq);
}
