/** The `attnscope` command. */
import { Command, CommanderError, Option } from 'commander';
import { dirname, resolve } from 'node:path';
import { version } from '../../package.json';
import { pythonOnPath } from '../engine/client';
import { BACKENDS } from '../model/backend-choice';
import type { Versions } from '../model/backends/types';
import type { ReplayRequest } from '../protocol/engine-messages';
import { CheckProblem, uncheckedReport } from '../protocol/report';
import { formatBackends, formatDoctor } from '../protocol/text';
import { tilesReport } from '../protocol/tile-report';
import { formatTiles, formatWorkgroups } from '../protocol/tile-text';
import { addCompareCommand } from './compare';
import { addExplainCommand } from './explain';
import { addReproduceCommand } from './reproduce';
import { addRunCommand } from './run';
import {
  asJson,
  diagnose,
  DIST,
  EXIT_STATUS,
  GPU_OPTION,
  gpuIn,
  HTML_OPTION,
  JSON_OPTION,
  type Options,
  print,
  PYTHON_OPTION,
  withEngine,
} from './shared';
import { questionFrom, type TileOptions, withTileOptions } from './tiles';
import { numberWhere, positiveInteger, windowSides } from './values';

const program = new Command('attnscope')
  .description("Finds out why attention's backward pass goes NaN or is silently wrong.")
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .addHelpText('after', '\nExit status: 0 no fault found, 1 a fault found, 2 could not check.');

addRunCommand(program, 'check');
addRunCommand(program, 'watch');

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

addCompareCommand(program);
addReproduceCommand(program);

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
  .option(
    '--scale <x>',
    'of the scores (default: 1 / sqrt(dim))',
    numberWhere(() => true, 'a number'),
  )
  .option(
    '--window <before,after>',
    'keys seen on each side of the diagonal; -1 for all',
    windowSides,
  )
  .option(
    '--soft-cap <c>',
    'scores become c * tanh(score / c)',
    numberWhere((cap) => cap > 0, 'a number above 0'),
  )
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
  .action(
    async (
      file: string,
      { json, html, ...options }: Omit<ReplayRequest, 'file' | 'gpu'> & Options,
    ) => {
      const request = { file, ...options, gpu: await gpuIn(options) };
      await diagnose({ json, html }, file, (engine) => engine.diagnose('replay', request));
    },
  );

program
  .command('backends')
  .description("list which backends would take a capture's calls, and why the others would not")
  .argument('<capture>', "the capture's folder")
  .option('--gpu <name>', 'a100, rtx4090, sm_86, ... (default: where the call ran)')
  .option(
    '--call <n>',
    'one call, as evidence.call numbers them (default: each that differs)',
    numberWhere((id) => Number.isInteger(id) && id >= 0, 'a whole number from 0 on'),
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
    process.stdout.write(json ? asJson(report) : formatBackends(report));
  });

withTileOptions(program.command('tiles'))
  .description('say whether a kernel fits a GPU, and which tiles do; needs no Python and no GPU')
  .option(...JSON_OPTION)
  .action(async (options: TileOptions) => {
    const { kernel, json } = options;
    if (kernel === 'attnscope') {
      const own = await withEngine(json, (engine) => engine.request('workgroups', {}));
      process.stdout.write(json ? asJson({ version: 1, ...own }) : formatWorkgroups(own));
      return;
    }
    const report = tilesReport(await questionFrom(kernel, options));
    process.stdout.write(json ? asJson(report) : formatTiles(report, dirname(DIST)));
    const isFaulty = report.findings.some(({ severity }) => severity !== 'note');
    process.exitCode = EXIT_STATUS[report.problem ? 'unchecked' : isFaulty ? 'faulty' : 'clean'];
  });

addExplainCommand(program);

program
  .command('doctor')
  .description('try the interpreter, PyTorch and the GPU replay')
  .option(...PYTHON_OPTION)
  .option(...JSON_OPTION)
  .action(async ({ json, python = pythonOnPath() }: Options) => {
    const doctor = await withEngine(json, (engine) => engine.request('doctor', { python }));
    process.stdout.write(json ? asJson(doctor) : formatDoctor(doctor));
    process.exitCode = doctor.checks.some(({ status }) => status === 'failed')
      ? EXIT_STATUS.unchecked
      : 0;
  });

try {
  await program.parseAsync();
} catch (error) {
  const json = process.argv.includes('--json');
  if (error instanceof CheckProblem) {
    print(uncheckedReport(error.problem), json);
  } else if (!(error instanceof CommanderError)) {
    // Node's own status for an uncaught error is 1, which here means "a fault was found".
    console.error(error);
    process.exitCode = EXIT_STATUS.unchecked;
  } else if (error.exitCode !== 0) {
    const problem = {
      code: 'usage',
      message: error.message,
      nextStep: 'See attnscope --help.',
    } as const;
    if (json) print(uncheckedReport(problem), json);
    process.exitCode = EXIT_STATUS.unchecked;
  }
}
