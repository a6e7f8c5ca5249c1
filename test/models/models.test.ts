import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { fromEnvironment } from '../support/files';
import { marked, runsOf } from '../support/runs';

const FILE = join(import.meta.dirname, 'finetune.py');
const SITES: Record<string, number> = { gpt: 6, bert: 6, t5: 18 };
const FAULTS: Record<string, object> = {
  forward: { code: 'nonfinite-input', ...marked(FILE, 'logs'), evidence: { step: 4 } },
  backward: { code: 'nonfinite-grad', ...marked(FILE, 'roots'), evidence: { step: 4 } },
};

const newest = { PYTHONPATH: fromEnvironment('ATTNSCOPE_TRANSFORMERS') };
/** Otherwise glibc maps every large tensor afresh, and the kernel takes a quarter of the time. */
const GLIBC_TUNABLES = ['hugetlb=1', 'mmap_max=0', 'trim_threshold=4000000000']
  .map((setting) => `glibc.malloc.${setting}`)
  .join(':');
const watching = { ATTNSCOPE_WATCH: '1' };

type Runs = [name: string, settings: Record<string, string>, runs: string];

function onOldestTorch(): Runs[] {
  const oldest = {
    ATTNSCOPE_PYTHON: fromEnvironment('ATTNSCOPE_OLDEST_PYTHON'),
    PYTHONPATH: fromEnvironment('ATTNSCOPE_OLDEST_TRANSFORMERS'),
  };
  return [
    ['check on the oldest torch', oldest, 'gpt_forward'],
    ['watch on the oldest torch', { ...oldest, ...watching }, 'bert_backward t5'],
  ];
}

describe.each<Runs>([
  ['check', newest, 'gpt t5 bert_forward'],
  ['watch', { ...newest, ...watching }, 'gpt_backward bert t5_forward'],
  ...(process.env.ATTNSCOPE_ALL ? onOldestTorch() : []),
])('%s', (_, settings, runs) => {
  const run = runsOf(FILE, { ...settings, GLIBC_TUNABLES, RUNS: runs });

  test.each(runs.split(' '))('%s', async (name) => {
    const [model, fault] = name.split('_');
    const { report } = await run(`${fault ? 'faulty' : 'healthy'}_${name}`);
    // T5's bias is misaligned, but only the library could pad it.
    const alarms = report.findings.filter(
      ({ severity, code }) => severity !== 'note' || code === 'bias-alignment',
    );
    expect([report.problem, alarms]).toMatchObject([undefined, fault ? [FAULTS[fault]] : []]);
    expect(report.coverage.sites.map(({ compared }) => compared)).toEqual(
      Array(SITES[model]).fill('gradients'),
    );
    expect(new Set(report.calls.map(({ file }) => file))).toEqual(new Set([FILE]));
  });
});
