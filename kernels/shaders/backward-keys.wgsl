// dV = P^T dO and dK = scale * dS^T Q. Here a thread owns keys, and the queries go by.

const OWNS_QUERIES = false;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  var k: Held;
  var v: Held;
  hold(&k, own_matrix(group, HEAD));
  hold(&v, own_matrix(group, VALUE));
  var dk: Totals;
  var dv: Totals;
  // Under dropout or a soft cap, dK needs other weights than dV.
  let weights_differ = region.has_dropout != 0u || region.soft_cap != 0.0;
  var weights_for_dk: array<Quads, SPAN>;

  for (var t = 0u; t < other_tiles(); t++) {
    let tile = tile_at(group, t);
    if (tile.bias == EMPTY) {
      continue;
    }
    let q = other_matrix(group, t, HEAD);
    let grad_out = other_matrix(group, t, VALUE);
    multiply(&k, q);
    for (var j = 0u; j < SPAN; j++) {
      let query = other_query(group, t, j);
      var for_dv = product(&k, q, j);
      var for_dk = Quads();
      for (var r = 0u; r < QUADS; r++) { // unrolled
        let keys = 4u * quad(r) + FOUR;
        let scores = scores_of(for_dv[r], query, keys, tile);
        let weights = weight_of(scores.values, query);
        for_dv[r] = after_dropout(weights, query, keys, tile) * region.keep_scale;
        for_dk[r] = weights * scores.cap_slope;
      }
      set_cell(j, for_dv);
      if (weights_differ) {
        weights_for_dk[j] = for_dk;
      }
    }
    add_weighted_rows(&dv, splat(1.0), grad_out);

    multiply(&v, grad_out);
    for (var j = 0u; j < SPAN; j++) {
      let query = other_query(group, t, j);
      var weights = cell(j);
      if (weights_differ) {
        weights = weights_for_dk[j];
      }
      var ds = product(&v, grad_out, j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        ds[r] = score_gradient(weights[r] * region.scale, ds[r], query, 4u * quad(r) + FOUR, tile);
      }
      set_cell(j, ds);
    }
    add_weighted_rows(&dk, splat(1.0), q);
  }
  add_to_result(result_matrix(group, HEAD), splat(1.0), &dk);
  add_to_result(result_matrix(group, VALUE), splat(1.0), &dv);
}
