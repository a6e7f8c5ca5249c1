import { resolve } from 'node:path';
import type { Command } from 'commander';
import { diagnose, GPU_OPTION, gpuIn, HTML_OPTION, JSON_OPTION, type Options } from './shared';

export function addReportCommand(program: Command): void {
  program
    .command('report')
    .description('diagnose a capture from this machine or another; needs no Python')
    .argument('<capture>', "the capture's folder")
    .option(...GPU_OPTION)
    .option(...HTML_OPTION)
    .option(...JSON_OPTION)
    .action(async (capture: string, options: Options) => {
      const request = { capture, gpu: await gpuIn(options), roots: [process.cwd()] };
      await diagnose(options, resolve(capture), (engine) => engine.diagnose('report', request));
    });
}
