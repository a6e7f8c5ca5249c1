import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import envPaths from 'env-paths';
import { COMPARED_STEPS } from '../common/constants';
import { CheckProblem, uncomparedRuns, usage } from '../common/problems';
import { NO_PYTHON, pythonOnPath } from '../engine/client';
import type { ComparisonRequest, RunComparison, ScriptToCompare } from '../protocol/comparison';
import { formatComparison } from '../text/comparison';
import { JSON_OPTION, type Options, printAs, PYTHON_OPTION, withEngine } from './shared';
import { positiveInteger } from './values';

/** The same statuses as `diff`. */
const EXIT_STATUS: Record<RunComparison['verdict'], number> = {
  same: 0,
  different: 1,
  unchecked: 2,
};

type CompareOptions = Options & { steps: number; cpu?: boolean; write?: boolean; swap?: boolean };

export function addCompareCommand(program: Command): void {
  program
    .command('compare')
    .description('name the first difference between two models or runs; A is the reference')
    .usage('[options] A [B] [-- ARG...]\n       attnscope compare [options] -- COMMAND...')
    .argument('<runs...>', "each a script or a capture's folder; a single one must run both models")
    .option(...PYTHON_OPTION)
    .option(
      '--steps <n>',
      'stop a script after this many optimizer steps',
      positiveInteger,
      COMPARED_STEPS,
    )
    .option('--cpu', 'run CUDA scripts on the CPU')
    .option('--write', 'let the scripts change files, such as weights that A saves for B')
    .option('--swap', 'in a single run, take the other model for the reference')
    .option(...JSON_OPTION)
    .addHelpText('after', '\nExit status: 0 they agree, 1 they differ, 2 could not compare.')
    .action(async (operands: string[], options: CompareOptions) => {
      const comparison = await withEngine(options.json, async (engine) => {
        try {
          const request = requestFor(operands, options);
          const compared = await engine.request('compare', request);
          const hasRun = request.runs.some((run) => typeof run !== 'string');
          if (hasRun && !options.json) process.stdout.write('\n');
          return compared.comparison;
        } catch (error) {
          if (error instanceof CheckProblem) return uncomparedRuns(error.problem);
          throw error;
        }
      });
      printAs(options.json, comparison, formatComparison);
      process.exitCode = EXIT_STATUS[comparison.verdict];
    });
}

function requestFor(
  operands: string[],
  { python, steps, cpu, write, swap }: CompareOptions,
): ComparisonRequest {
  const separator = process.argv.indexOf('--');
  const args = separator < 0 ? [] : process.argv.slice(separator + 1);
  const named = operands.slice(0, operands.length - args.length);
  if (named.length > 2)
    throw usage(
      `There are ${named.length} runs to compare.`,
      "Put the scripts' arguments after --.",
    );
  if (swap && named.length === 2)
    throw usage('--swap is for a single run.', 'Name the reference first.');
  const cwd = process.cwd();
  const destination = { store: join(envPaths('attnscope', { suffix: '' }).cache, 'captures') };
  const toRun = (target: ScriptToCompare['target']): ScriptToCompare => ({
    target,
    cwd,
    steps,
    cpu,
    write,
    destination,
  });
  const runs = named.map((path) => {
    const isScript = statSync(path, { throwIfNoEntry: false })?.isFile() ?? path.endsWith('.py');
    if (!isScript) return path;
    const interpreter = python ?? pythonOnPath();
    if (!interpreter) throw new CheckProblem(NO_PYTHON);
    return toRun({ python: interpreter, script: path, args });
  });
  return { runs: named.length > 0 ? runs : [toRun({ command: args })], roots: [cwd], swap };
}
