/** `compare`, on ports of transformers' models and on scripts that run two of them. */
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import type { Capture } from '../../extension/capture/capture';
import { compareRuns } from '../../extension/compare-runs/compare-runs';
import { modelsIn, type Runs, runsOf } from '../../extension/compare-runs/runs';
import { referenceKernels } from '../../kernels/reference';
import { casesOf, expectedOf, type Family, foundIn, portWith } from '../ports/planted';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';
import { captureOfFork, type Fork } from '../support/forks';

const FAMILIES: Family[] = ['llama', 'qwen3', 'gpt2'];
const scratch = scratchFolder();
const weightsOf = (family: Family) => join(scratch.path, `${family}.pt`);
const all = FAMILIES.map(casesOf);
const cases = [
  ...all.flatMap(({ rewrites, faults }) => [...rewrites, ...faults]),
  // The benchmark has the rest.
  ...all.flatMap(({ pairs }) => pairs.slice(0, 2)),
].map((each, at) => ({
  ...each,
  port: portWith(each.family, each.edits, weightsOf(each.family)),
  script: join(scratch.path, `port${at}.py`),
}));
const captures = new Map<string, Capture>();

afterAll(scratch.remove);
beforeAll(() => {
  const references = FAMILIES.map((family) => {
    const script = join(scratch.path, `${family}_reference.py`);
    const call = `reference.run("${family}", ${JSON.stringify(weightsOf(family))})`;
    writeFileSync(script, `import reference\n${call}\n`);
    return script;
  });
  for (const { script, port } of cases) writeFileSync(script, port.source);
  const folders = [join(ROOT, 'extension', 'probe'), join(ROOT, 'test', 'ports')];
  const env = {
    ...process.env,
    ATTNSCOPE_CAPTURE: scratch.path,
    ATTNSCOPE_COMPARISON: '1',
    ATTNSCOPE_WRITE: '1',
    OMP_NUM_THREADS: '1',
    PYTHONSAFEPATH: '1',
    PYTHONPATH: [...folders, fromEnvironment('ATTNSCOPE_TRANSFORMERS')].join(delimiter),
  };
  // The ports run in a process of their own, since a fork of transformers costs more.
  for (const sources of [['two_models', ...references], cases.map(({ script }) => script)]) {
    const args = [join(ROOT, 'test', 'variants', 'run.py'), ...sources];
    const printed = execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), args, {
      env,
      encoding: 'utf8',
    });
    const ran: Record<string, Fork> = JSON.parse(printed.trim().split('\n').at(-1)!);
    for (const [name, fork] of Object.entries(ran))
      captures.set(name, captureOfFork(scratch.path, `capture${captures.size}`, fork));
  }
});

function compared(runs: Runs) {
  expect(
    runs.captures.flatMap(({ processes }) => processes.flatMap((each) => each.probeErrors)),
  ).toEqual([]);
  return compareRuns(runs, { kernels: referenceKernels, now: () => 0, budgetMs: 1 });
}

function comparedPort(family: Family, name: string) {
  const { script } = cases.find((each) => each.family === family && each.name === name)!;
  const reference = captures.get(join(scratch.path, `${family}_reference.py`))!;
  return compared(runsOf([reference, captures.get(script)!]));
}

describe('a port', () => {
  /** These are outside the call, where a replay cannot undo them. */
  const UNVERIFIED = ['the heads are joined with no transpose', 'positions start at 1'];

  test.for(cases)('$family: $name', async ({ family, name, edits, port }) => {
    const { comparison } = await comparedPort(family, name);
    const expected = expectedOf(edits, port);
    expect(foundIn(comparison).sort()).toEqual(expected.sort());
    expect(comparison).toMatchObject({
      verdict: expected.length > 0 ? 'different' : 'same',
      given: [],
    });
    if (expected.length === 0) expect(comparison.outputs).toMatchObject([{ agrees: true }]);
    if (edits[0].code) expect(comparison.first!.cause!.verified).toBe(!UNVERIFIED.includes(name));
  });

  test.for([
    [
      'neighbours are paired',
      /^B pairs rotary dimensions as neighbours, A as halves; port\d+\.py:22$/,
    ],
    ['the base is another', /^B's rotary base is 500, and A's 10,000;/],
    ['the scale is 1/d', /^B scales the scores by 0.0625 = 1\/16, and A by 0.25 = 1\/sqrt\(16\);/],
    ['there is a window', /^B has a window of 8 keys, and A has no window;/],
    [
      'grouped heads are tiled',
      /^B's query heads use heads 0, 1, 0, 1 of k and v, and A's use 0, 0, 1, 1;/,
    ],
    ['the last norm is left out', /^B first differs from A in head;/],
  ] as const)('gives its parameters: %s', async ([name, title]) => {
    expect((await comparedPort('llama', name)).comparison.title).toMatch(title);
  });

  test("A's line is shown beside B's, and a missing layer is named", async () => {
    const { cause } = (await comparedPort('llama', 'the base is another')).comparison.first!;
    expect(cause!.reference!.text).toMatch(/^inv_freq = .*base \*\*/);
    const { first } = (await comparedPort('llama', 'the last norm is left out')).comparison;
    expect(first).toMatchObject({ stage: 'model-output', cause: null });
    expect(first!.module!.message).toContain("B uses no weight equal to A's model.norm.weight");
  });

  test('the error steps up at its layer, and has the pattern of its cause', async () => {
    const { comparison, patterns } = await comparedPort(
      'llama',
      'the last layer alone has a window',
    );
    expect(comparison.layers!.map(({ out }) => out! > 1e-5)).toEqual([false, false, true]);
    expect(patterns.map(({ tensor }) => tensor)).toEqual(['out']);
    // The whole call's error is a weighted mean of its heads'.
    const [{ byHead }, whole] = [patterns[0], comparison.layers![2].out!];
    expect([Math.min(...byHead) <= whole, whole <= Math.max(...byHead)]).toEqual([true, true]);
    expect(patterns[0].byPosition.findIndex((error) => error > 1e-5)).toBe(8);
    const tiled = (await comparedPort('llama', 'grouped heads are tiled')).patterns[0];
    expect(tiled.byHead.map((error) => error > 1e-5)).toEqual([false, true, true, false]);
  });
});

describe('one script with two models', () => {
  const comparedIn = async (name: string, swap = false) =>
    (await compared(modelsIn(captures.get(`two_models.${name}`)!, { swap }))).comparison;

  test.for([
    [
      'healthy_generation_compared_in_numpy',
      /^The runs agree in the 6 calls .* and in their outputs$/,
    ],
    ['healthy_time_major', /^The runs agree in the 1 call .* and in their outputs$/],
    ['faulty_soft_cap', /^B does not cap the scores, and A caps them at 0.1/],
    ['faulty_logit_cap', /^B leaves out what A computes in Gemma2ForCausalLM/],
    ['faulty_window', /^B has a window of 5 keys, and A has a window of 4 keys/],
    ['faulty_before_a_comparison_that_passes', /^B has a window of 5 keys/],
    ['faulty_padding', /^In sample 1, B hides no key as padding, and A hides 5/],
    ['faulty_base_in_bfloat16', /^B's rotary base is 100, and A's 10,000/],
    ['faulty_decoding_at_position_0', /^B's rotary positions start at 0, and A's at 10/],
    ['faulty_scale_of_small_scores_in_bfloat16', /^B scales the scores by 0.01\b/],
    ['faulty_decoding_with_permuted_weights', /^B's rotary positions start at 0, and A's at 10/],
    ['faulty_weights', /^The weights differ: B's model.layers.1.mlp.up_proj.weight has/],
    ['faulty_transposed_weight', /^B first differs from A in model.layers.0.self_attn.o_proj/],
    ['faulty_order_of_tokens', /^The inputs differ: B's input to model.embed_tokens has/],
    ['faulty_unshifted_targets', /the outputs agree, and the losses do not$/],
  ] as const)('%s', async ([name, title]) => {
    const { first, ...comparison } = await comparedIn(name);
    expect(comparison.title).toMatch(title);
    expect([first?.cause?.verified ?? true, first?.otherCauses ?? []]).toEqual([true, []]);
  });

  test("a library's line is shown beside the user's call, and the two can be exchanged", async () => {
    expect((await comparedIn('faulty_soft_cap', true)).first!.cause).toMatchObject({
      message: 'B caps the scores at 0.1 with tanh, and A does not',
      file: expect.stringMatching(/two_models\.py$/),
      library: { text: expect.stringContaining('tanh') },
    });
  });

  test('three models are refused', () => {
    expect(() => modelsIn(captures.get('two_models.faulty_three_models')!, {})).toThrow(
      'has 3 models',
    );
  });
});
