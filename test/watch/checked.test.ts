import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { marked, runsOf } from '../support/runs';

const script = (name: string) => join(import.meta.dirname, `${name}.py`);

describe('compiled against eager', () => {
  const run = runsOf(script('compiled'), { ATTNSCOPE_COMPILE: 'compare' });

  test('a gradient that is wrong only when compiled is found', async () => {
    const { findings } = (await run('faulty_only_when_compiled')).report;
    expect(findings).toMatchObject([
      { code: 'wrong-gradient', ...marked(script('compiled'), 'compiles') },
    ]);
    expect(findings[0].message).toMatch(/gradient of layers\.\d\.qkv.*outputs agree/);
  });

  test('the extra runs leave no trace in the model', async () => {
    const { report } = await run('healthy_with_batch_norm_and_dropout');
    expect(report).toMatchObject({
      verdict: 'clean',
      coverage: { compiled: 'compared', steps: 3 },
    });
    expect(report.calls.map(({ module, count }) => [module, count])).toEqual(
      [0, 1, 2].map((layer) => [`layers.${layer}`, 3]),
    );
  });

  test('nor in what a closure reaches', async () => {
    const { report } = await run('healthy_closure_over_the_scripts_graph');
    expect(report).toMatchObject({ verdict: 'clean', coverage: { compiled: 'compared' } });
  });

  test('a compiled training step is not taken twice', async () => {
    const { coverage } = (await run('healthy_whole_step')).report;
    expect(coverage).toMatchObject({ compiled: 'stand-ins', steps: 3 });
    expect(coverage.notes.join()).toContain('backward pass of its own');
  });
});

describe('calls over the budget', () => {
  const run = runsOf(script('cut'), { ATTNSCOPE_BUDGET: '1' });

  test('the head that failed is kept, replayed and numbered as in the whole call', async () => {
    const { findings, calls } = (await run('faulty_in_one_head')).report;
    expect(findings).toMatchObject([
      { code: 'logit-range', evidence: { sample: 5, head: 3 }, fix: { verified: true } },
    ]);
    expect(calls).toMatchObject([{ count: 1, shape: [8, 8, 40, 32] }]);
  });

  test('a message names the sample and head as the script counts them', async () => {
    const [{ message, evidence }] = (await run('faulty_masked_row_in_one_head')).report.findings;
    expect(evidence).toMatchObject({ sample: 4, head: 6, row: 7 });
    expect(message.match(/sample \d+, head \d+/g)).toEqual([
      'sample 4, head 6',
      'sample 4, head 6',
    ]);
  });

  test('shapes that do not fit are named, and leave room for a later site', async () => {
    const [many, later] = (await run('healthy_lengths_past_the_budget')).report.coverage.sites;
    expect(many.shapes).toEqual({ compared: expect.toSatisfy((n) => n > 20 && n < 60), seen: 60 });
    expect(many.skipped).toContainEqual(
      expect.stringMatching(
        `^${60 - many.shapes!.compared} of 60 shapes .* budget had no room: q of \\[1, 1, ${10 + many.shapes!.compared}, 8\\], `,
      ),
    );
    expect(later).toMatchObject({ compared: 'gradients', headsCompared: 2, skipped: [] });
  });

  test.each(['with_dropout_under_a_checkpoint', 'by_hand'])(
    '%s is still compared',
    async (name) => {
      const { report } = await run(`healthy_${name}`);
      expect(report).toMatchObject({
        verdict: 'clean',
        coverage: { sites: [{ compared: 'gradients', skipped: [expect.stringContaining('cut')] }] },
      });
    },
  );
});
