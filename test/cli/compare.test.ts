import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { Capture } from '../../extension/capture/capture';
import { compareRuns } from '../../extension/compare-runs/compare-runs';
import { differencePictureOf } from '../../extension/compare-runs/picture';
import { runsOf as sidesOf } from '../../extension/compare-runs/runs';
import { referenceKernels } from '../../kernels/reference';
import { matrixOf } from '../../webview/comparison/difference';
import { attnscope, lineWith, project, QUICK_PYTHON, WITHOUT_DAWN } from '../support/cli';
import { ROOT } from '../support/files';
import { runsOf } from '../support/runs';

const run = runsOf(join(import.meta.dirname, 'scripts', 'paired_runs.py'), {
  ATTNSCOPE_BUDGET: '1',
});
const known = new Map<string, Promise<Capture>>();

function captureOf(name: string): Promise<Capture> {
  const capture = known.get(name) ?? run(name).then(({ capture }) => capture);
  known.set(name, capture);
  return capture;
}

async function compare(b: string, a = 'healthy_base', budgetMs = 1) {
  const captures: [Capture, Capture] = [await captureOf(a), await captureOf(b)];
  const options = { kernels: referenceKernels, now: () => 0, budgetMs };
  const { comparison, drawn } = await compareRuns(sidesOf(captures), options);
  return { ...comparison, drawn, captures };
}

describe('runs that agree', () => {
  test('the same run twice is equal, and says how much was compared by value', async () => {
    const { verdict, message, sites, unmatched, notes } = await compare('healthy_again');
    expect([verdict, message, unmatched]).toEqual(['same', expect.stringMatching(/is equal/), []]);
    expect(sites.map(({ calls, byValue, matchedBy }) => [calls, byValue, matchedBy])).toEqual([
      [3, 1, 'module-and-line'],
      [3, 1, 'module-and-line'],
    ]);
    expect(notes).toEqual([expect.stringMatching(/^4 calls had only norms/)]);
  });

  test.each([
    ['healthy_on_math', 'healthy_base', /within the rounding of float32/],
    ['healthy_in_bfloat16', 'healthy_base', /within the rounding of bfloat16/],
    ['healthy_by_hand_and_renamed', 'healthy_base', /within the rounding of float32/],
    ['healthy_under_a_loss_scale', 'healthy_base', /is equal/],
    ['healthy_one_hot_on_math', 'healthy_one_hot', /rounding/],
  ])('%s', async (b, a, message) => {
    for (const found of [await compare(b, a), await compare(a, b)]) {
      expect(found).toMatchObject({ verdict: 'same', unmatched: [] });
      expect(found.message).toMatch(message);
    }
  });

  test('calls that only one run made are listed, and do not shift the others', async () => {
    const { verdict, unmatched } = await compare('healthy_longer_and_evaluated');
    expect(verdict).toBe('same');
    const own = unmatched.filter(({ name }) => name === 'layers.0');
    expect(own.map(({ run, calls, reason }) => [run, calls, reason])).toEqual([
      ['B', 3, 'A made no such call in the same step'],
      ['B', 4, 'A had ended'],
    ]);
  });
});

describe('runs that part', () => {
  test.each([
    ['faulty_second_layer_sees_the_future', 'layers.1', 0, 'arguments', { tensor: 'out' }],
    ['faulty_one_row_of_k', 'layers.1', 0, 'inputs', { tensor: 'k', sample: 2, head: 1, row: 7 }],
    ['faulty_data_in_the_last_step', 'layers.0', 2, 'inputs', { from: 'norms' }],
    ['faulty_other_loss', 'layers.1', 0, 'grad-output', { tensor: 'gradOut' }],
    ['faulty_detached_k', 'layers.1', 0, 'graph', undefined],
    ['faulty_detached_first_layer', 'layers.0', 0, 'graph', undefined],
    ['faulty_frozen_first_layer', 'layers.0', 0, 'graph', undefined],
    ['faulty_raises', 'layers.0', 0, 'raised', undefined],
  ])('%s', async (name, site, step, stage, difference) => {
    for (const { verdict, first, sites } of [
      await compare(name),
      await compare('healthy_base', name),
    ]) {
      expect([verdict, sites[first!.site].sides[0].name]).toEqual(['different', site]);
      expect(first).toMatchObject({ step, stage, difference });
    }
  });

  test("a kernel's wrong dK is found in its head, and the replay says whose it is", async () => {
    const { first, sites } = await compare('faulty_backward_of_the_first_layer');
    expect(sites[first!.site].sides.map(({ name }) => name)).toEqual(['layers.0', 'layers.0']);
    const half = expect.closeTo(0.5, 4);
    expect(first).toMatchObject({
      stage: 'gradients',
      difference: { tensor: 'dk', sample: 1, head: 0, relative: half },
    });
    expect(first!.difference!.errors).toEqual([expect.closeTo(0, 5), half]);
  });

  test.each([
    ['faulty_raises_between_calls', 'ValueError: no more data'],
    ['faulty_killed_between_calls', '9'],
  ])('%s differs, though no call does', async (name, endedBy) => {
    const { verdict, title, first, runs } = await compare(name);
    expect([verdict, first, runs[1].endedBy]).toEqual(['different', undefined, endedBy]);
    expect(title).toBe('Only B fails, but not in the 4 calls that could be compared');
  });

  test('runs that train with different calls are not said to agree', async () => {
    const { verdict, message } = await compare('faulty_more_batches_after_the_first_step');
    expect([verdict, message]).toEqual(['unchecked', expect.stringContaining('in step 1')]);
  });

  test('only norms that came before the parting cast doubt on it', async () => {
    const doubts = async (name: string) =>
      (await compare(name)).notes[0].includes('differ earlier');
    expect(await doubts('faulty_one_row_of_k')).toBe(false);
    expect(await doubts('faulty_data_in_the_last_step')).toBe(true);
  });

  test('masks are compared by what they hide, and drawn', async () => {
    const { first, captures } = await compare('faulty_second_layer_sees_the_future');
    expect(first!.changes).toEqual(['In this head, A hides 66 scores that B does not.']);
    const request = { captures: ['', ''], calls: first!.calls, head: 0, tensor: 'mask' };
    const { error } = matrixOf(differencePictureOf(captures, request as never)).layers;
    expect([...error!].map((value, at) => value === (at % 12 > at / 12 ? -Infinity : 0))).toEqual(
      Array(144).fill(true),
    );
  });

  test('the heatmap has the one row that differs', async () => {
    const { first, captures, drawn } = await compare('faulty_one_row_of_k');
    expect(drawn.map(({ calls }) => calls)).toContainEqual(first!.calls);
    const rowsAt = (head: number) => {
      const request = { captures: ['', ''], calls: first!.calls, head, tensor: 'k' };
      const { error } = matrixOf(differencePictureOf(captures, request as never)).layers;
      return [...new Set([...error!].flatMap((value, at) => (value ? Math.floor(at / 8) : [])))];
    };
    expect([rowsAt(5), rowsAt(4)]).toEqual([[7], []]);
    expect(() => rowsAt(6)).toThrow('did not both keep');
  });

  test('of calls that were cut, the head is named as in the whole call', async () => {
    const { first, drawn } = await compare('faulty_cut', 'healthy_cut');
    expect(first!.difference).toMatchObject({ tensor: 'v', sample: 5, head: 3, row: 9 });
    expect(drawn[0].heads).toEqual({ first: 23, count: 1 });
  });

  test('out of time, norms alone claim neither equal inputs nor a place', async () => {
    const { first, notes } = await compare('faulty_backward_of_the_first_layer', undefined, 0);
    expect(first!.title).toBe('inputs of the same size, different gradients');
    expect(first!.difference).not.toHaveProperty('row');
    expect(notes).toContain('Time ran out before the values of 2 calls were compared.');
  });
});

describe.concurrent('attnscope compare', () => {
  const pathOf = async (name: string) => (await captureOf(name)).path;

  test('prints where the runs differ, and exits with 1', async ({ expect }) => {
    const paths = [await pathOf('healthy_base'), await pathOf('faulty_one_row_of_k')];
    const { status, stdout } = await attnscope(['compare', ...paths], project());
    expect(stdout).toMatch(
      /^B first differs from A in layers.1; paired_runs.py:96.\n +The runs first differ at step 0, in layers.1: the inputs already differ/,
    );
    expect(status).toBe(1);
  });

  test.for([
    ['healthy_again', 0, 'same', undefined],
    ['healthy_no_attention', 2, 'unchecked', 'not-compared'],
    [undefined, 2, 'unchecked', 'bad-capture'],
  ] as const)('--json, with %s', async ([name, status, verdict, code], { expect }) => {
    const paths = [await pathOf('healthy_base'), name ? await pathOf(name) : 'nowhere'];
    const outcome = await attnscope(['compare', '--json', ...paths], project(), {
      ATTNSCOPE_ENGINE: 'cpu',
    });
    const { report } = outcome;
    expect([outcome.status, report.verdict, report.problem?.code]).toEqual([status, verdict, code]);
  });
});

describe.concurrent('attnscope compare, on scripts', () => {
  const PARITY = readFileSync(join(ROOT, 'examples', 'port_parity.py'), 'utf8');
  const compareIn = async (files: Record<string, string>, args: string[], env = WITHOUT_DAWN) => {
    const cwd = project(files);
    const { stdout, status } = await attnscope(
      ['compare', '--json', '--python', QUICK_PYTHON, ...args],
      cwd,
      env,
    );
    return { status, cwd, ...JSON.parse(stdout) };
  };

  test('a script with both models and no seed: the second run finds a later cause', async ({
    expect,
  }) => {
    const { status, first } = await compareIn({ 'parity.py': PARITY }, ['parity.py'], {} as never);
    expect([status, first]).toMatchObject([
      1,
      {
        cause: {
          code: 'rotary-pairing',
          line: lineWith(PARITY, 'x[..., ::2]'),
          verified: true,
          reference: { line: lineWith(PARITY, 'x.chunk(2') },
        },
        otherCauses: [{ code: 'mask', line: lineWith(PARITY, 'triu(-7)'), verified: true }],
        afterwards: { outputsAgree: true },
      },
    ]);
  });

  const model = (start: number, ending: string) => `import sys, torch
tokens, places, qkv = torch.nn.Embedding(9, 16), torch.nn.Embedding(20, 16), torch.nn.Linear(16, 48)
model = torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.Linear(16, 9))
ids = torch.randint(9, (2, int(sys.argv[1])))
positions = torch.arange(${start}, ${start} + ids.size(1))
x = tokens(ids) + places(positions)
x = x + torch.nn.functional.scaled_dot_product_attention(*qkv(x).chunk(3, -1))
${ending}
open("log.txt", "w").write("new")
`;

  test('two scripts with arguments: an offset is proved by the second run, which finds a missing norm', async ({
    expect,
  }) => {
    const files = {
      'a.py': model(0, 'model(x)'),
      'b.py': model(1, 'model[1:](x)'),
      'log.txt': 'old',
    };
    const { cwd, first, notes } = await compareIn(files, ['a.py', 'b.py', '--', '12']);
    expect(first).toMatchObject({
      cause: { code: 'position-offset', line: 5, verified: true },
      afterwards: {
        outputsAgree: false,
        module: { sides: [{ text: 'model(x)' }, { text: 'model[1:](x)' }] },
      },
    });
    expect(readFileSync(join(cwd, 'log.txt'), 'utf8')).toBe('old');
    expect(notes).toContainEqual(expect.stringMatching(/^What A wrote \(log.txt\) was set aside/));
  });

  test.for([
    [['a.py', 'missing.py', '--', '12'], 'There is no script at'],
    [['a.py', 'a.py', 'a.py'], 'There are 3 runs'],
    [['a.py', 'a.py'], 'B was ended by “IndexError'],
    [['a.py', '--', '12'], 'this one has 1 model.'],
  ] as const)('refuses %s', async ([args, message], { expect }) => {
    const found = await compareIn({ 'a.py': model(0, '') }, [...args]);
    expect([found.status, found.message]).toEqual([2, expect.stringContaining(message)]);
  });
});
