// Each query's softmax over one tile of keys. Its `delta` is not yet divided by the sum.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let tile = tile_at(record_of(group));
  let first_quad = thread * QUADS + prefetch(tile, thread);
  var queries: array<Queries, QUADS>;
  var own: array<Softmax, QUADS>;
  for (var r = 0u; r < QUADS; r++) { // unrolled
    queries[r] = queries_of(tile, first_quad + r);
    own[r].max = HIDDEN;
  }
  for (var key = 0u; key < TILE; key++) {
    if (key == tile.keys) {
      break;
    }
    for (var r = 0u; r < QUADS; r++) { // unrolled
      own[r].max = max(own[r].max, scores_of(tile, queries[r], key).values);
    }
  }
  for (var key = 0u; key < TILE; key++) {
    if (key == tile.keys) {
      break;
    }
    for (var r = 0u; r < QUADS; r++) { // unrolled
      let scores = scores_of(tile, queries[r], key);
      let weights = relative_weight(scores.values, own[r].max);
      let dp = weight_gradient(tile, queries[r], key, kept_of(tile, queries[r], key, scores));
      own[r].sum += weights;
      own[r].delta = fma(weights, dp, own[r].delta);
    }
  }
  for (var r = 0u; r < QUADS; r++) { // unrolled
    let at = tile.cells + 2u * PER_LAYER + queries[r].quad;
    cells[at] = own[r].max;
    cells[at + PER_KEY] = own[r].sum;
    cells[at + 2u * PER_KEY] = own[r].delta;
  }
}
