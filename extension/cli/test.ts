/** `test`, which sweeps one kernel. */
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Command } from 'commander';
import envPaths from 'env-paths';
import { DEFAULT_SWEEP_SECONDS, LONGEST_SWEEP_SECONDS } from '../common/constants';
import { CheckProblem, usage } from '../common/problems';
import { NO_PYTHON, pythonOnPath } from '../engine/client';
import { counted } from '../model/format';
import type { Progress } from '../protocol/engine-messages';
import { plain } from '../text/terminal';
import { JSON_OPTION, type Options, print, PYTHON_OPTION, withEngine } from './shared';
import { numberWhere, positiveInteger } from './values';

interface TestOptions extends Options {
  seconds: number;
  inputs?: number;
  seed: number;
  save?: string;
}

const CLEAR_LINE = '\r\x1b[K';

export function addTestCommand(program: Command): void {
  program
    .command('test')
    .description('sweep a kernel over shapes, layouts and options, and state when it fails')
    .argument('<file.py:name>', 'a function, autograd.Function or module that takes q, k and v')
    .option(...PYTHON_OPTION)
    .option(
      '--seconds <n>',
      'how long to look for failures',
      numberWhere(
        (value) => value > 0 && value <= LONGEST_SWEEP_SECONDS,
        `a number above 0, up to ${LONGEST_SWEEP_SECONDS}`,
      ),
      DEFAULT_SWEEP_SECONDS,
    )
    .option(
      '--inputs <n>',
      'stop looking after this many inputs (default: 25 for each second)',
      positiveInteger,
    )
    .option(
      '--seed <n>',
      'the same seed gives the same inputs',
      numberWhere(
        (value) => Number.isInteger(value) && value >= 0 && value < 2 ** 32,
        'a whole number from 0 to 4294967295',
      ),
      0,
    )
    .option('--save <file>', 'write the failures to a new pytest file')
    .option(...JSON_OPTION)
    .action(test);
}

async function test(target: string, options: TestOptions): Promise<void> {
  const { json, seconds, inputs, seed, save, python = pythonOnPath() } = options;
  const [, file, name] = /^(.+?):{1,2}([^:\\/]+)$/.exec(target) ?? [];
  if (!name)
    throw usage(`"${target}" names no kernel.`, 'Give FILE.py:NAME, as in kernels.py:attention.');
  if (!python) throw new CheckProblem(NO_PYTHON);
  if (save !== undefined && (existsSync(save) || !save.endsWith('.py')))
    throw usage(`The test cannot go in "${save}".`, 'Name a new file that ends in .py.');
  const store = join(envPaths('attnscope', { suffix: '' }).cache, 'sweeps');
  const request = { python, file, name, seconds, inputs, seed, store, cwd: process.cwd() };
  await withEngine(
    json,
    async (engine) => {
      const { report, source } = await engine.diagnose('test', request);
      if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE);
      print(report, json);
      if (save === undefined) return;
      const { findings } = report;
      if (findings.length === 0 || !source || !('sweep' in source)) {
        process.stderr.write('attnscope: no input failed, so no test was saved.\n');
        return;
      }
      await engine.request('saveTest', { sweep: source.sweep, findings, out: resolve(save) }).then(
        () =>
          process.stderr.write(
            plain(`Saved ${counted(findings.length, 'test')} in ${resolve(save)}`),
          ),
        (error: unknown) => {
          if (!(error instanceof CheckProblem)) throw error;
          process.stderr.write(plain(`attnscope: ${error.message}`));
          process.exitCode = 2;
        },
      );
    },
    { onProgress: process.stderr.isTTY ? showProgress : undefined },
  );
}

function showProgress(progress: Progress): void {
  if (progress.phase !== 'sweeping') return;
  const { inputs, failed, share } = progress;
  process.stderr.write(
    `${CLEAR_LINE}${Math.floor(100 * share)}%: ${counted(inputs, 'input')}, ${failed} failed. Ctrl+C stops and reports.`,
  );
}
