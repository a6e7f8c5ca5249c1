// Online softmax. `queries` and `results` carry the state from one region to the next, so the
// output is left undivided by the row sums until finish.wgsl.

const OWNS_QUERIES = true;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  let query = own_queries(group);
  var q: Held;
  hold(&q, own_matrix(group, HEAD));
  var out: Totals;
  var earlier_max = Quads();
  for (var r = 0u; r < QUADS; r++) { // unrolled
    earlier_max[r] = select(HIDDEN, query[r].max, query[r].sum > vec4f());
  }
  var row_max = earlier_max;
  var row_sum = Quads();

  for (var t = 0u; t < other_tiles(); t++) {
    let tile = tile_at(group, t);
    if (tile.bias == EMPTY) {
      continue;
    }
    let k = other_matrix(group, t, HEAD);
    multiply(&q, k);
    var new_max = row_max;
    for (var j = 0u; j < SPAN; j++) {
      var scores = product(&q, k, j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        scores[r] = scores_of(scores[r], query[r], vec4u(other_row(j)), tile).values;
        new_max[r] = max(new_max[r], scores[r]);
      }
      set_cell(j, scores);
    }
    new_max = max_across_lanes(new_max);

    var tile_sum = Quads();
    for (var j = 0u; j < SPAN; j++) {
      var weights = cell(j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        weights[r] = relative_weight(weights[r], new_max[r]);
        tile_sum[r] += weights[r];
        weights[r] = after_dropout(weights[r], query[r], vec4u(other_row(j)), tile);
      }
      set_cell(j, weights);
    }
    var kept = Quads();
    for (var r = 0u; r < QUADS; r++) { // unrolled
      kept[r] = relative_weight(row_max[r], new_max[r]);
      row_sum[r] = fma(row_sum[r], kept[r], tile_sum[r]);
    }
    row_max = new_max;
    add_weighted_rows(&out, kept, other_matrix(group, t, VALUE));
  }

  row_sum = sum_across_lanes(row_sum);
  // Every lane has read `queries` before one writes to it.
  if (LANES > 1u) {
    storageBarrier();
  }
  var kept = Quads();
  for (var r = 0u; r < QUADS; r++) { // unrolled
    kept[r] = relative_weight(earlier_max[r], row_max[r]);
    let sum = fma(query[r].sum, kept[r], row_sum[r]);
    for (var i = lane(); i < 4u; i += LANES) {
      let at = TILE * own_tile(group) + query[r].row[i];
      queries[at].softmax = vec4f(select(0.0, row_max[r][i], sum[i] > 0.0), sum[i], 0.0, 0.0);
    }
  }
  add_to_result(result_matrix(group, VALUE), kept, &out);
}
