// The measures of attention.ts, for each query over each run of keys. With runs of one key, the
// score gradient is the bias's gradient. The record has the tile's, the length of a run, and where
// the measures go: run by run, then measure by measure. A thread has four queries.

@group(0) @binding(4) var<storage, read_write> measures: array<vec4f>;

struct Measures {
  score: vec4f,
  mass: vec4f,
  entropy: vec4f,
  score_gradient: vec4f,
  visible: vec4f,
}

const NOTHING = Measures(HIDDEN, vec4f(), vec4f(), vec4f(), vec4f());

fn with_cell(run: Measures, score: vec4f, weight: vec4f, ds: vec4f, softmax: Softmax) -> Measures {
  let surprise = log(max(softmax.sum, vec4f(1.0))) + clamp(softmax.max - score, vec4f(), vec4f(88.0));
  return Measures(
    max(run.score, score),
    run.mass + weight,
    run.entropy + weight * surprise,
    select(run.score_gradient, ds, abs(ds) > abs(run.score_gradient)),
    run.visible + vec4f(score > HIDDEN),
  );
}

fn write_run(at: u32, run: Measures) {
  measures[at] = run.score;
  measures[at + PER_KEY] = run.mass;
  measures[at + 2u * PER_KEY] = run.entropy;
  measures[at + 3u * PER_KEY] = run.score_gradient;
  measures[at + 4u * PER_KEY] = run.visible;
}

@compute @workgroup_size(PER_KEY)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
  let record = record_of(group);
  let tile = tile_at(table[record]);
  let run_length = table[record + 1u];
  let start = table[record + 2u] / 4u + quad;
  let queries = queries_of(tile, quad);
  let softmax = softmax_of(tile, queries);
  var run = NOTHING;
  for (var key = 0u; key < tile.keys; key++) {
    let scores = scores_of(tile, queries, key);
    let weights = weight_of(scores, softmax);
    let dp = weight_gradient(tile, queries, key, kept_of(tile, queries, key, scores));
    run = with_cell(run, scores.values, weights, score_gradient(tile, weights, dp, softmax), softmax);
    if ((key + 1u) % run_length == 0u || key + 1u == tile.keys) {
      write_run(start + 5u * PER_KEY * (key / run_length), run);
      run = NOTHING;
    }
  }
}
