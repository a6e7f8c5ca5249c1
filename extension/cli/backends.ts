import type { Command } from 'commander';
import type { Versions } from '../model/backends/types';
import { formatBackends } from '../text/report';
import { gpuIn, JSON_OPTION, type Options, printAs, withEngine } from './shared';
import { callNumber } from './values';

export function addBackendsCommand(program: Command): void {
  program
    .command('backends')
    .description("list which backends would take a capture's calls, and why the others would not")
    .argument('<capture>', "the capture's folder")
    .option('--gpu <name>', 'a100, rtx4090, sm_86, ... (default: where the call ran)')
    .option(
      '--call <n>',
      'one call, as evidence.call numbers them (default: each that differs)',
      callNumber,
    )
    .option('--torch <version>', "judge by this release, in place of the script's")
    .option('--flash-attn <version>', 'the same for flash-attn')
    .option('--xformers <version>', 'the same for xformers')
    .option(...JSON_OPTION)
    .action(async (capture: string, options: Options & Versions & { call?: number }) => {
      const { json, gpu: name, call, ...versions } = options;
      const gpu = await gpuIn({ gpu: name });
      const report = await withEngine(json, (engine) =>
        engine.request('backends', { capture, gpu, call, versions }),
      );
      printAs(json, report, formatBackends);
    });
}
