// Merges the tiles' softmaxes into each query's. The record is the first of the queries' tiles, and
// a thread has four queries.

@compute @workgroup_size(PER_KEY)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
  let tile = tile_at(record_of(group));
  let first = tile.cells + 2u * PER_LAYER + quad;
  var row_max = HIDDEN;
  for (var t = 0u; t < tile.tiles_left; t++) {
    row_max = max(row_max, cells[first + t * PER_TILE]);
  }
  let sink = select(HIDDEN, vec4f(tile.sink), row_max > HIDDEN);
  row_max = max(row_max, sink);
  var sum = relative_weight(sink, row_max);
  var delta = vec4f();
  for (var t = 0u; t < tile.tiles_left; t++) {
    let at = first + t * PER_TILE;
    let weight = relative_weight(cells[at], row_max);
    sum = fma(weight, cells[at + PER_KEY], sum);
    delta = fma(weight, cells[at + 2u * PER_KEY], delta);
  }
  for (var i = 0u; i < 4u; i++) { // unrolled
    if (4u * quad + i < tile.queries) {
      let at = tile.softmax + 4u * quad + i;
      results[at] = select(0.0, row_max[i], sum[i] > 0.0);
      results[at + tile.softmax_stride] = sum[i];
      results[at + 2u * tile.softmax_stride] = delta[i] / max(sum[i], 1.0);
    }
  }
}
