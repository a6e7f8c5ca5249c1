import type { Command } from 'commander';
import { CheckProblem, uncomparedRuns } from '../common/problems';
import type { RunComparison } from '../protocol/comparison';
import { formatComparison } from '../text/comparison';
import { JSON_OPTION, type Options, printAs, withEngine } from './shared';

/** The same statuses as `diff`. */
const EXIT_STATUS: Record<RunComparison['verdict'], number> = {
  same: 0,
  different: 1,
  unchecked: 2,
};

export function addCompareCommand(program: Command): void {
  program
    .command('compare')
    .description('find the first attention call where two runs differ; needs no Python')
    .argument('<a>', "one capture's folder")
    .argument('<b>', "the other's")
    .option(...JSON_OPTION)
    .addHelpText('after', '\nExit status: 0 they agree, 1 they differ, 2 could not compare.')
    .action(async (a: string, b: string, { json }: Options) => {
      const comparison = await withEngine(json, (engine) =>
        engine.request('compare', { captures: [a, b], roots: [process.cwd()] }).then(
          (compared) => compared.comparison,
          (error: unknown) => {
            if (error instanceof CheckProblem) return uncomparedRuns(error.problem);
            throw error;
          },
        ),
      );
      printAs(json, comparison, formatComparison);
      process.exitCode = EXIT_STATUS[comparison.verdict];
    });
}
