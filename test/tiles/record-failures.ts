/**
 * `npx tsx test/tiles/record-failures.ts FOLDER [NAME...]`, after a build: checks train_on_mock.py
 * under real releases, and keeps each run's events. Where the finding gives options, the script is
 * run again with them, and must then end well.
 */
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Report } from '../../extension/protocol/report';
import { announce, ROOT, run } from '../../scripts/tools/run';
import { ensureRelease } from './releases';

const RUNS: [version: string, target: string, dim: number, scope: string, options?: object][] = [
  ['2.5.1', 'sm_89', 128, 'alone'],
  ['2.6.0', 'sm_80', 128, 'alone'],
  ['2.6.0', 'sm_80', 128, 'model'],
  ['2.8.0', 'sm_80', 64, 'alone', { BLOCK_M1: 64, BLOCK_N1: 32 }],
  ['2.10.0', 'sm_89', 256, 'model'],
  ['2.14.1', 'sm_89', 256, 'alone'],
  ['2.16.0', 'sm_89', 192, 'alone', { BLOCK_M1: 16, BLOCK_N1: 32, BLOCK_M2: 32, BLOCK_N2: 16 }],
];
/** The mock computes nothing, so values are left out. */
const OF_VALUES = ['stored', 'recovered', 'provenance', 'layout'];
/** Triton's errors go on to quote PyTorch's template. */
const QUOTED_SOURCE = /(at \d+:\d+:)(?:[^"\\]|\\.)*/g;

const [folder, ...only] = process.argv.slice(2);
const scratch = mkdtempSync(join(tmpdir(), 'attnscope-'));

function check([version, ...args]: (typeof RUNS)[number], options: string) {
  const { python, torch, mock } = ensureRelease(folder, version);
  // An empty environment hides the interpreter's own torch, and -S would hide the probe too.
  const bare = mkdtempSync(join(scratch, 'python-'));
  run(python, ['-m', 'venv', '--without-pip', bare]);
  const script = [
    join(import.meta.dirname, 'train_on_mock.py'),
    ...args.slice(0, 3).map(String),
    options,
  ];
  const command = ['env', `LD_PRELOAD=${mock}`, join(bare, 'bin', 'python'), ...script];
  const { stdout } = spawnSync(
    process.execPath,
    [
      join(ROOT, 'dist', 'cli.js'),
      'check',
      '--json',
      '--out',
      join(bare, 'capture'),
      '--',
      ...command,
    ],
    { encoding: 'utf8', env: { ...process.env, PYTHONPATH: torch, ATTNSCOPE_ENGINE: 'cpu' } },
  );
  return JSON.parse(stdout) as Report;
}

function eventsOf({ capture }: Report): string {
  const processes = join(capture!, 'processes');
  const [text] = readdirSync(processes)
    .map((pid) => readFileSync(join(processes, pid, 'events.jsonl'), 'utf8'))
    .sort((a, b) => b.length - a.length);
  return text
    .split('\n')
    .filter((line) => !OF_VALUES.some((event) => line.startsWith(`{"event": "${event}"`)))
    .join('\n')
    .replace(QUOTED_SOURCE, '$1')
    .replace(/(?<![\w.])\/(?:[\w.-]+\/)+/g, '');
}

for (const each of RUNS) {
  const name = each.slice(0, 4).join('-');
  if (only.length > 0 && !only.includes(name)) continue;
  announce(name);
  const report = check(each, JSON.stringify(each[4] ?? {}));
  writeFileSync(join(import.meta.dirname, 'recorded', `${name}.jsonl`), eventsOf(report));
  const advice = report.findings
    .map(({ fix }) => /kernel_options=(\{.*?\})/.exec(fix.summary)?.[1])
    .find(Boolean);
  if (!advice) continue;
  const { coverage, problem } = check(each, advice);
  if (coverage.stoppedAt !== 'end') throw new Error(`${advice} failed: ${problem?.message}`);
  console.log(`With ${advice}, both kernels load.`);
}
rmSync(scratch, { recursive: true });
