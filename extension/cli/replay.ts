import { type Command, Option } from 'commander';
import { BACKENDS } from '../model/backend-choice';
import type { ReplayRequest } from '../protocol/engine-messages';
import { diagnose, GPU_OPTION, gpuIn, HTML_OPTION, JSON_OPTION, type Options } from './shared';
import { anyNumber, numberWhere, positiveInteger, positiveNumber, windowSides } from './values';

type ReplayOptions = Omit<ReplayRequest, 'file' | 'gpu'> & Options;

export function addReplayCommand(program: Command): void {
  program
    .command('replay')
    .description('replay the attention call in a safetensors file; needs no Python')
    .argument('<file>', 'q, k, v, grad_out and optionally mask, as (batch, head, sequence, dim)')
    .option('--causal', 'a query sees no key past the diagonal')
    .addOption(
      new Option('--corner <corner>', 'where the diagonal starts (default: top-left)').choices([
        'top-left',
        'bottom-right',
      ]),
    )
    .option('--scale <x>', 'of the scores (default: 1 / sqrt(dim))', anyNumber)
    .option(
      '--window <before,after>',
      'keys seen on each side of the diagonal; -1 for all',
      windowSides,
    )
    .option('--soft-cap <c>', 'scores become c * tanh(score / c)', positiveNumber)
    .option('--block-size <n>', "of the file's block_mask (default: 128)", positiveInteger)
    .option(
      '--dropout <p>',
      "the probability behind the file's keep",
      numberWhere((p) => p >= 0 && p < 1, 'a number from 0 up to, but not including, 1'),
    )
    .option('--save <file>', 'write out, dq, dk and dv as float32')
    .option('--mask-gradient', "also compute dmask, an additive mask's gradient")
    .option(...GPU_OPTION)
    .addOption(
      new Option('--backend <name>', 'also predict how this backend would round')
        .choices(BACKENDS)
        .conflicts('gpu'),
    )
    .option(...HTML_OPTION)
    .option(...JSON_OPTION)
    .action(async (file: string, { json, html, ...options }: ReplayOptions) => {
      const request = { file, ...options, gpu: await gpuIn(options) };
      await diagnose({ json, html }, file, (engine) => engine.diagnose('replay', request));
    });
}
