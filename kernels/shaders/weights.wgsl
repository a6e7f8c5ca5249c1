// Replaces a tile's dot products by the factors of the remaining products: P after dropout, and dS
// times the scale. Those products read whole parts, so the padding of a part gets zeros.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let tile = tile_at(record_of(group));
  let first_quad = thread * QUADS + prefetch(tile, thread);
  var queries: array<Queries, QUADS>;
  var softmax: array<Softmax, QUADS>;
  for (var r = 0u; r < QUADS; r++) { // unrolled
    queries[r] = queries_of(tile, first_quad + r);
    softmax[r] = softmax_of(tile, queries[r]);
  }
  for (var key = 0u; key < TILE; key++) {
    if (key == in_whole_parts(tile.keys)) {
      break;
    }
    for (var r = 0u; r < QUADS; r++) { // unrolled
      let scores = scores_of(tile, queries[r], key);
      let weights = weight_of(scores, softmax[r]);
      let kept = kept_of(tile, queries[r], key, scores);
      let dp = weight_gradient(tile, queries[r], key, kept);
      let at = cell_of(tile, queries[r], key);
      cells[at] = select(vec4f(), weights * tile.keep_scale, kept);
      cells[at + PER_LAYER] = score_gradient(tile, weights * scores.cap_slope * tile.scale, dp, softmax[r]);
    }
  }
}
