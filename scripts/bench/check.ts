/** What a check adds to a small script, beside the script on its own. */
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ROOT } from '../tools/run';

/** One for each way of writing attention. */
const SCRIPTS = [
  'peptide-decoder/bug.py',
  'tagger-local-window/fixed.py',
  'resumed-small-lm/bug.py',
  'ring-shards/bug.py',
  'healthy-tiled-kernel/fixed.py',
];
const RUNS = 3;

export function benchChecks(python: string, env: NodeJS.ProcessEnv): void {
  const cache = mkdtempSync(join(tmpdir(), 'attnscope-bench-'));
  const seconds = (command: string, args: string[]): number => {
    const start = performance.now();
    const { status } = spawnSync(command, args, { env, stdio: 'ignore' });
    if (status !== 0 && status !== 1) throw new Error(`${args.join(' ')} exited with ${status}.`);
    return (performance.now() - start) / 1000;
  };
  const median = (values: number[]): number => values.sort((a, b) => a - b)[values.length >> 1];
  const rows = SCRIPTS.map((name, position) => {
    const script = join(ROOT, 'test', 'cases', name);
    const times = Array.from({ length: RUNS }, (_, run) => {
      const out = join(cache, `${position}-${run}`);
      const check = [
        join(ROOT, 'dist', 'cli.js'),
        'check',
        '--python',
        python,
        '--out',
        out,
        script,
      ];
      return [seconds(python, [script]), seconds(process.execPath, check)];
    });
    const [alone, checked] = [0, 1].map((side) => median(times.map((each) => each[side])));
    return {
      script: name,
      'alone, s': alone.toFixed(2),
      'checked, s': checked.toFixed(2),
      'added, s': (checked - alone).toFixed(2),
      ratio: (checked / alone).toFixed(2),
    };
  });
  rmSync(cache, { recursive: true });
  console.table(rows);
}
