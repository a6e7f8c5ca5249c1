// Online softmax. `rows` and `out` carry the queries' state from tile to tile and from one
// dispatch to the next, so `out` is left undivided by the row sums.

@group(0) @binding(6) var<storage, read_write> out: Matrix;

@compute @workgroup_size(GROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_query = region.query_start + group.x * 4u * GROUP;
  let query = first_query + 4u * thread;
  var row = rows[query / 4u];
  row.max = select(row.max, LOWEST, row.sum == vec4f());

  for (var key = region.key_start; key < key_limit(first_query); key += TILE) {
    let at = Place(thread, query, key);
    var tile = dot_rows(&q, &k, region.head_blocks, at);
    var visible: array<vec4<bool>, TILE>;
    var new_max = row.max;
    for (var j = 0u; j < TILE; j++) {
      let scores = scores_of(tile[j], query + FOUR, vec4u(key + j));
      tile[j] = scores.values;
      visible[j] = scores.visible;
      new_max = max(new_max, scores.values);
    }
    var tile_sum = vec4f();
    for (var j = 0u; j < TILE; j++) {
      tile[j] = weights_of(Scores(tile[j], visible[j]), new_max);
      tile_sum += tile[j];
    }
    let kept = relative_weight(row.max, new_max);
    row.max = new_max;
    row.sum = row.sum * kept + tile_sum;
    add_weighted_rows(&out, kept, &tile, &v, region.value_blocks, at);
  }

  row.max = select(row.max, vec4f(), row.sum == vec4f());
  rows[query / 4u] = row;
}
