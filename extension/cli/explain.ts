/** `attnscope explain`. */
import { createReadStream } from 'node:fs';
import type { Command } from 'commander';
import { LOG_LIMIT, oversizedLog, unexplained } from '../common/explanations';
import { CheckProblem } from '../common/problems';
import { explainLog } from '../explain/explain';
import { messageOf } from '../model/format';
import type { Explanation } from '../protocol/explanation';
import { formatExplanation } from '../text/explanation';
import { EXIT_STATUS, gpuIn, JSON_OPTION, type Options, printAs } from './shared';

export function addExplainCommand(program: Command): void {
  program
    .command('explain')
    .description('give the cause of the error in a traceback or log; needs no Python')
    .argument('<file>', 'the log, or - for standard input')
    .option('--gpu <name>', 'the GPU that it ran on: a100, rtx4090, sm_86, local, ...')
    .option(...JSON_OPTION)
    .action(async (file: string, options: Options) => {
      const { report } = await explainFile(file, options).catch((error: unknown) => {
        if (!(error instanceof CheckProblem)) throw error;
        return unexplained({ ...error.problem, code: 'usage' });
      });
      printAs(options.json, report, formatExplanation);
      process.exitCode = EXIT_STATUS[report.verdict];
    });
}

async function explainFile(file: string, options: Options): Promise<Explanation> {
  const gpu = await gpuIn(options);
  if (file === '-' && process.stdin.isTTY)
    process.stderr.write('Paste the error, then press Ctrl+D (on Windows, Ctrl+Z and Enter).\n');
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    // A pipe has no size to ask for.
    for await (const chunk of file === '-' ? process.stdin : createReadStream(file)) {
      size += (chunk as Buffer).length;
      if (size > LOG_LIMIT.bytes) return oversizedLog();
      chunks.push(chunk as Buffer);
    }
  } catch (error) {
    return unexplained({
      code: 'bad-log',
      message: `The log cannot be read: ${messageOf(error)}.`,
      nextStep: 'Name a file that holds the error, or pipe the text to attnscope explain -.',
    });
  }
  return explainLog(Buffer.concat(chunks).toString(), gpu);
}
