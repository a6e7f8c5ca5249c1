// The measures of attention.ts, for each query over each run of keys. With runs of one key, the
// score gradient is the bias's gradient. `results` has a vec4 per measure, run and four queries.

const OWNS_QUERIES = true;

struct Measures {
  score: vec4f,
  mass: vec4f,
  entropy: vec4f,
  score_gradient: vec4f,
  visible: vec4f,
}

const NOTHING = Measures(HIDDEN, vec4f(), vec4f(), vec4f(), vec4f());

fn with_cell(run: Measures, score: vec4f, weight: vec4f, ds: vec4f, query: Queries) -> Measures {
  let surprise = log(max(query.sum, vec4f(1.0))) + clamp(query.max - score, vec4f(), vec4f(88.0));
  return Measures(
    max(run.score, score),
    run.mass + weight,
    run.entropy + weight * surprise,
    select(run.score_gradient, ds, abs(ds) > abs(run.score_gradient)),
    run.visible + vec4f(score > HIDDEN),
  );
}

fn write_run(group: vec3u, rows: u32, key: u32, run: Measures) {
  let at = 5u * (((own_tile(group) * TILE / 4u + rows) * region.key_tiles * TILE + key) / region.run);
  results[at] = run.score;
  results[at + 1u] = run.mass;
  results[at + 2u] = run.entropy;
  results[at + 3u] = run.score_gradient;
  results[at + 4u] = run.visible;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  let query = own_queries(group);
  var q: Held;
  var grad_out: Held;
  hold(&q, own_matrix(group, HEAD));
  hold(&grad_out, own_matrix(group, VALUE));
  var runs: array<Measures, QUADS>;

  for (var t = 0u; t < other_tiles(); t++) {
    let tile = tile_at(group, t);
    if (tile.bias == EMPTY) {
      continue;
    }
    let k = other_matrix(group, t, HEAD);
    let v = other_matrix(group, t, VALUE);
    multiply(&q, k);
    multiply(&grad_out, v);
    for (var j = 0u; j < SPAN; j++) {
      let key = vec4u(other_row(j));
      let products = product(&q, k, j);
      let weight_gradients = product(&grad_out, v, j);
      for (var r = 0u; r < QUADS; r++) { // unrolled
        if (j % region.run == 0u) {
          runs[r] = NOTHING;
        }
        let score = scores_of(products[r], query[r], key, tile).values;
        let weight = weight_of(score, query[r]);
        let ds = score_gradient(weight, weight_gradients[r], query[r], key, tile);
        runs[r] = with_cell(runs[r], score, weight, ds, query[r]);
        if ((j + 1u) % region.run == 0u) {
          write_run(group, quad(r), TILE * t + key.x, runs[r]);
        }
      }
    }
  }
}
