import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import type { Gpu } from '../model/gpus';
import { diagnose, GPU_OPTION, gpuIn, HTML_OPTION, JSON_OPTION, type Options } from './shared';

/** What the editor passes when a notebook's kernel runs this command for it. */
interface ForEditor {
  diagnosis?: string;
  customGpu?: Gpu;
}

export function addReportCommand(program: Command): void {
  program
    .command('report')
    .description('diagnose a capture from this machine or another; needs no Python')
    .argument('<capture>', "the capture's folder")
    .option(...GPU_OPTION)
    .option(...HTML_OPTION)
    .option(...JSON_OPTION)
    .addOption(new Option('--diagnosis <file>').hideHelp())
    .addOption(
      new Option('--custom-gpu <json>').argParser((text) => JSON.parse(text) as Gpu).hideHelp(),
    )
    .action(async (capture: string, options: Options & ForEditor) => {
      const gpu = (await gpuIn(options)) ?? options.customGpu;
      await diagnose(options, resolve(capture), async (engine) => {
        const diagnosis = await engine.diagnose('report', { capture, gpu, roots: [process.cwd()] });
        if (options.diagnosis) writeFileSync(options.diagnosis, JSON.stringify(diagnosis));
        return diagnosis;
      });
    });
}
