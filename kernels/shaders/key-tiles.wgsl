// For the passes in which a thread owns a query: K and V go by, a tile at a time.

var<workgroup> k_tile: array<vec4f, TILE * HEAD_VECS>;
var<workgroup> v_tile: array<vec4f, TILE * VALUE_VECS>;

fn stage_keys(first_key: u32, count: u32, thread: u32) {
  workgroupBarrier();
  for (var i = thread; i < count * HEAD_VECS; i += GROUP) {
    k_tile[i] = k[first_key * HEAD_VECS + i];
  }
  for (var i = thread; i < count * VALUE_VECS; i += GROUP) {
    v_tile[i] = v[first_key * VALUE_VECS + i];
  }
  workgroupBarrier();
}
