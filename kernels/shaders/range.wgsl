// Finds the largest size in a stretch of the inputs, by comparing bits, on which drivers agree: NaN
// is above Inf, and Inf is above every number. A thread that meets either zeroes its values, so that
// they cannot reach another head. The host drops their own head's results.

@group(0) @binding(2) var<storage, read_write> inputs: array<u32>;
@group(0) @binding(3) var<storage, read_write> results: array<atomic<u32>>;

const THREADS = 32u;
const INFINITY = 0x7f800000u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let record = record_of(group);
  let start = table[record];
  let last = table[record + 1u] - 1u;
  let rounds = (last - start) / (4u * THREADS) + 1u;
  var largest = 0u;
  for (var round = 0u; round < rounds; round++) {
    let at = min(start + (4u * round + FOUR) * THREADS + thread, vec4u(last));
    let sizes = vec4u(inputs[at.x], inputs[at.y], inputs[at.z], inputs[at.w]) & vec4u(0x7fffffffu);
    largest = max(largest, max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
  }
  atomicMax(&results[table[record + 2u]], largest);
  if (largest >= INFINITY) {
    for (var at = start + thread; at <= last; at += THREADS) {
      inputs[at] = 0u;
    }
  }
}
