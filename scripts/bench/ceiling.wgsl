// Twelve independent chains of multiply-adds, which is enough to hide their latency.

@group(0) @binding(0) var<storage, read_write> values: array<vec4f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let factor = values[id.x].xxxx;
  let term = values[id.x].yyyy;
  var a = values[id.x];
  var b = a + 1.0;
  var c = a + 2.0;
  for (var i = 0u; i < 128u; i++) {
    for (var j = 0u; j < 32u; j++) { // unrolled
      a = fma(a, factor, term);
      b = fma(b, factor, term);
      c = fma(c, factor, term);
    }
  }
  values[id.x] = a + b + c;
}
