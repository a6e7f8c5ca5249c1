// What every pass shares. The host declares the constants of gpu/shaders.ts.
//
// No pass depends on a head's shape. Each workgroup reads its work from a record in `table`, so one
// dispatch serves heads of any lengths and widths.
//
// Give every `var` in a loop a value: Dawn does not zero it again on the next iteration. Give a hot loop
// a constant bound and a `break`: otherwise Dawn adds a 64-bit counter to make sure that it ends.

struct Dispatch {
  // Where `table` has the address of each workgroup's record.
  records: u32,
  zero: u32,
}

@group(0) @binding(0) var<uniform> dispatch: Dispatch;
@group(0) @binding(1) var<storage, read> table: array<u32>;

const FOUR = vec4u(0u, 1u, 2u, 3u);

// A dot product is summed in parts this long, which keeps it accurate.
const PART = 32u;

fn record_of(group: vec3u) -> u32 {
  return table[dispatch.records + group.x];
}

fn float_at(at: u32) -> f32 {
  return bitcast<f32>(table[at]);
}

fn in_whole_parts(length: u32) -> u32 {
  return (length + PART - 1u) / PART * PART;
}

// Pins a rounding step. Every pass must compute a score to the same bit: at 4e8, one fused
// multiply-add in only one of them changes a weight by a factor of e^16.
fn rounded(x: vec4f) -> vec4f {
  return bitcast<vec4f>(bitcast<vec4u>(x) ^ vec4u(dispatch.zero));
}
