import type { Command } from 'commander';
import { CheckProblem } from '../common/problems';
import type { Reproducer } from '../protocol/reproducer';
import { describeTensors } from '../text/summary';
import { paragraphs, plain } from '../text/terminal';
import { EXIT_STATUS, JSON_OPTION, type Options, printAs, withEngine } from './shared';
import { callNumber } from './values';

export function addReproduceCommand(program: Command): void {
  program
    .command('reproduce')
    .description("write a PyTorch script that reproduces one call's fault; needs no Python")
    .argument('<capture>', "the capture's folder")
    .requiredOption('--out <dir>', 'a new or empty folder for the script and its tensors')
    .option(
      '--call <n>',
      "one call, as evidence.call numbers them (default: the first finding's)",
      callNumber,
    )
    .option(...JSON_OPTION)
    .addHelpText('after', '\nExit status: 0 written, 2 not written.')
    .action(async (capture: string, options: Options & { out: string; call?: number }) => {
      const { json, out, call } = options;
      try {
        const written = await withEngine(json, (engine) =>
          engine.request('reproduce', { capture, out, call }),
        );
        printAs(json, written, describe);
      } catch (error) {
        if (!(error instanceof CheckProblem)) throw error;
        const { problem } = error;
        printAs(json, { version: 1, problem }, () =>
          plain(`${problem.message}\n  ${problem.nextStep}`),
        );
        process.exitCode = EXIT_STATUS.unchecked;
      }
    });
}

function describe(written: Reproducer): string {
  const { script, tensors, call, code, needsKernel, symptom, remarks } = written;
  return paragraphs([
    [
      `Wrote a script for call ${call}${code ? ` [${code}]` : ''}. ${needsKernel ? 'Complete it, and run' : 'Run'} it to see whether the fault shows.`,
      ...[symptom, ...remarks].map((line) => `  ${line}`),
    ],
    [`Script:  ${script}`, `Tensors: ${tensors} (${describeTensors(written)})`],
  ]);
}
