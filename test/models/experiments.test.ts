/** The experiments on whole models, with transformers' own models. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Report } from '../../extension/protocol/report';
import { describeLayer } from '../../extension/text/experiments';
import { describeClean } from '../../extension/text/summary';
import { scratchFolder } from '../support/files';
import { reportsOnModels } from './reports';

const scratch = scratchFolder();
afterAll(scratch.remove);
const script = join(import.meta.dirname, 'whole_model_faults.py');
const source = readFileSync(script, 'utf8');
const FAMILIES = [
  ...['llama', 'gpt2', 'mistral', 'qwen3', 'gemma2', 'phi3', 'olmo2', 'gpt_neox', 'opt', 'bloom'],
  ...[
    'mpt',
    'falcon',
    'mixtral',
    'qwen3_moe',
    'gpt_oss',
    'starcoder2',
    'cohere',
    'granite',
    'xglm',
  ],
];
// The benchmark runs each family in both dtypes.
const HEALTHY = FAMILIES.map(
  (family, at) => `healthy_${family}_${at % 2 ? 'float32' : 'bfloat16'}`,
);

let reports: Map<string, Report>;
beforeAll(async () => {
  const sources = ['whole_model_faults', ...HEALTHY.map((name) => `architectures.${name}`)];
  reports = (await reportsOnModels(sources, scratch.path)) as Map<string, Report>;
}, 600_000);

function outcomes(name: string): Record<string, string> {
  const { experiments = [] } = reports.get(name)!.coverage;
  return Object.fromEntries(experiments.map(({ property, outcome }) => [property, outcome]));
}

test.each([
  ['faulty_packing_with_a_mask_of_ones', 'leak', 'document', /Leave attention_mask out/, true],
  ['faulty_t5_with_no_mask', 'leak', 'padding', /Pass an attention_mask/, true],
  ['faulty_generation_padded_on_the_right', 'leak', 'padding', /Pad on the left/, false],
  ['faulty_decoding_at_position_zero', 'cache-mismatch', 'cache', /its position/, false],
])("%s is blamed on the script's call", (name, code, property, fix, verified) => {
  const line = source.slice(0, source.indexOf('# here', source.indexOf(name))).split('\n').length;
  expect(reports.get(name)!.findings.filter(({ severity }) => severity !== 'note')).toMatchObject([
    {
      code,
      file: script,
      line,
      evidence: { property },
      fix: { summary: expect.stringMatching(fix), verified },
    },
  ]);
});

test("the library's line is shown beside the script's", () => {
  const [{ related }] = reports.get('faulty_t5_with_no_mask')!.findings;
  expect(related[0].file).toContain('transformers');
});

test.each([...HEALTHY, ...(source.match(/(?<=^def )healthy_\w+/gm) ?? [])])(
  '%s is clean',
  (name) => {
    const { verdict, findings, problem } = reports.get(name)!;
    expect([verdict, findings.filter(({ severity }) => severity !== 'note'), problem]).toEqual([
      'clean',
      [],
      undefined,
    ]);
  },
);

test.each(HEALTHY)('%s was tested', (name) => {
  const packs = !/bloom|mpt/.test(name);
  expect(outcomes(name)).toMatchObject({
    future: 'held',
    padding: 'held',
    gradients: 'held',
    document: packs ? 'held' : 'untested',
  });
});

test('a script that only generates gets a verdict of its own, and its layers are described', () => {
  const report = reports.get('healthy_generation_alone')!;
  expect(describeClean(report)).toMatch(/^No fault found in forward passes, with no training/);
  expect(outcomes('healthy_generation_alone')).toMatchObject({ cache: 'held', positions: 'held' });
  expect(report.coverage.layers!.map(describeLayer)).toEqual([
    expect.stringMatching(
      /^model.layers.\{0-1\}.self_attn: causal; padding hidden; 4 heads of 8.*; scale 1\/sqrt\(d\)$/,
    ),
  ]);
});

test('a window and packed documents are described', () => {
  const traitsOf = (name: string) => reports.get(name)!.coverage.layers![0].traits;
  expect(traitsOf('healthy_mistral_bfloat16')).toContain('window of 8');
  expect(traitsOf('healthy_llama_bfloat16')).toContain('documents apart');
  expect(traitsOf('healthy_llama_bfloat16').join()).not.toContain('window');
});
