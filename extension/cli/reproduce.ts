import type { Command } from 'commander';
import { CheckProblem } from '../common/problems';
import type { Reproducer } from '../protocol/reproducer';
import { plain } from '../text/report';
import { describeTensors } from '../text/summary';
import { asJson, EXIT_STATUS, JSON_OPTION, type Options, withEngine } from './shared';
import { numberWhere } from './values';

export function addReproduceCommand(program: Command): void {
  program
    .command('reproduce')
    .description("write a PyTorch script that shows one call's fault alone; needs no Python")
    .argument('<capture>', "the capture's folder")
    .requiredOption('--out <dir>', 'a new or empty folder for the script and its tensors')
    .option(
      '--call <n>',
      "one call, as evidence.call numbers them (default: the first finding's)",
      numberWhere((id) => Number.isInteger(id) && id >= 0, 'a whole number from 0 on'),
    )
    .option(...JSON_OPTION)
    .addHelpText('after', '\nExit status: 0 written, 2 not written.')
    .action(async (capture: string, options: Options & { out: string; call?: number }) => {
      const { json, out, call } = options;
      try {
        const written = await withEngine(json, (engine) =>
          engine.request('reproduce', { capture, out, call }),
        );
        process.stdout.write(json ? asJson(written) : describe(written));
      } catch (error) {
        if (!(error instanceof CheckProblem)) throw error;
        const { problem } = error;
        const text = plain(`${problem.message}\n  ${problem.nextStep}`);
        process.stdout.write(json ? asJson({ version: 1, problem }) : text);
        process.exitCode = EXIT_STATUS.unchecked;
      }
    });
}

function describe(written: Reproducer): string {
  const { script, tensors, call, code, needsKernel, symptom, remarks } = written;
  return plain(
    [
      `Wrote a script for call ${call}${code ? ` [${code}]` : ''}. ${needsKernel ? 'Complete it, and run' : 'Run'} it to see whether the fault shows.`,
      ...[symptom, ...remarks].map((line) => `  ${line}`),
      '',
      `Script:  ${script}`,
      `Tensors: ${tensors} (${describeTensors(written)})`,
    ].join('\n'),
  );
}
