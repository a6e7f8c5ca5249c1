/** The `attnscope` command. */
import { Command, CommanderError, Option } from 'commander';
import envPaths from 'env-paths';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { version } from '../../package.json';
import { EngineClient, gpuNamed, NO_PYTHON, pythonOnPath } from '../engine/client';
import { BACKENDS } from '../model/backend-choice';
import type { Versions } from '../model/backends/types';
import type { Gpu } from '../model/gpus';
import type { CheckRequest, ReplayRequest } from '../protocol/engine-messages';
import { CheckProblem, type Report, uncheckedReport } from '../protocol/report';
import { formatBackends, formatDoctor, formatReport } from '../protocol/text';
import { tilesReport } from '../protocol/tile-report';
import { formatTiles, formatWorkgroups } from '../protocol/tile-text';
import { questionFrom, type TileOptions, withTileOptions } from './tiles';
import { numberWhere, positiveInteger, windowSides } from './values';

const DIST = dirname(fileURLToPath(import.meta.url));
const EXIT_STATUS: Record<Report['verdict'], number> = { clean: 0, faulty: 1, unchecked: 2 };

interface Options {
  python?: string;
  steps?: number;
  gpu?: string;
  out?: string;
  json?: boolean;
}

async function withEngine<T>(
  json: boolean | undefined,
  use: (engine: EngineClient) => Promise<T>,
): Promise<T> {
  const engine = new EngineClient({
    dist: DIST,
    node: process.execPath,
    output: { stdout: json ? process.stderr.fd : process.stdout.fd },
  });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
    process.on(signal, () => void engine.stop());
  try {
    return await use(engine);
  } finally {
    await engine.stop();
  }
}

const asJson = (value: object): string => `${JSON.stringify(value, null, 2)}\n`;

function print(report: Report, json: boolean | undefined): void {
  process.stdout.write(
    json ? asJson(report) : formatReport(report, dirname(DIST)) + hintFor(report),
  );
  process.exitCode = EXIT_STATUS[report.verdict];
}

function hintFor({ problem, capture, engine }: Report): string {
  switch (problem?.code) {
    case 'no-python':
    case 'no-torch':
      return '  Name an interpreter with --python EXE.\n';
    case 'cancelled':
    case 'engine-stopped':
      return capture && engine.kind === 'none' ? `  Run attnscope report on ${capture}\n` : '';
    default:
      return '';
  }
}

async function gpuIn({ gpu }: Pick<Options, 'gpu'>): Promise<Gpu | undefined> {
  return gpu === undefined ? undefined : gpuNamed(gpu);
}

function targetOf(operands: string[], options: Options): CheckRequest['target'] {
  if (process.argv.at(-operands.length - 1) === '--') {
    if (!options.python) return { command: operands };
    throw new CheckProblem({
      code: 'usage',
      message: '--python has no effect on a command after --.',
      nextStep: 'Name the interpreter in the command.',
    });
  }
  const python = options.python ?? pythonOnPath();
  if (!python) throw new CheckProblem(NO_PYTHON);
  return { python, script: operands[0], args: operands.slice(1) };
}

const PYTHON_OPTION = [
  '--python <exe>',
  'the interpreter that you train with (default: the one on PATH)',
] as const;
const GPU_OPTION = [
  '--gpu <name>',
  "also predict what this GPU's backend would do: a100, rtx4090, sm_86, local, ...",
] as const;
const JSON_OPTION = ['--json', 'print only JSON on standard output'] as const;

const program = new Command('attnscope')
  .description("Finds out why attention's backward pass goes NaN or is silently wrong.")
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .addHelpText('after', '\nExit status: 0 no fault found, 1 a fault found, 2 could not check.');

program
  .command('check')
  .description('run a script unchanged, replay its attention calls and diagnose them')
  .usage('[options] SCRIPT [ARG...]\n       attnscope check [options] -- COMMAND...')
  .argument('<script...>', 'a Python file and its arguments, or a whole command after --')
  .option(...PYTHON_OPTION)
  .option(
    '--steps <n>',
    'stop after this many optimizer steps (default: run to the end)',
    positiveInteger,
  )
  .option(...GPU_OPTION)
  .option('--out <dir>', 'a new or empty folder for the capture')
  .option(...JSON_OPTION)
  .passThroughOptions()
  .action(async (operands: string[], options: Options) => {
    const request: CheckRequest = {
      target: targetOf(operands, options),
      cwd: process.cwd(),
      steps: options.steps,
      gpu: await gpuIn(options),
      destination: options.out
        ? { folder: options.out }
        : { store: join(envPaths('attnscope', { suffix: '' }).cache, 'captures') },
    };
    const { report } = await withEngine(options.json, (engine) =>
      engine.diagnose('check', request),
    );
    if (!options.json && report.capture) process.stdout.write('\n');
    print(report, options.json);
  });

program
  .command('report')
  .description('diagnose a capture that an earlier check wrote; needs no Python')
  .argument('<capture>', "the capture's folder")
  .option(...GPU_OPTION)
  .option(...JSON_OPTION)
  .action(async (capture: string, options: Options) => {
    const [{ json }, gpu] = [options, await gpuIn(options)];
    print(
      (await withEngine(json, (engine) => engine.diagnose('report', { capture, gpu }))).report,
      json,
    );
  });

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
  .option(...JSON_OPTION)
  .action(
    async (file: string, { json, ...options }: Omit<ReplayRequest, 'file' | 'gpu'> & Options) => {
      const gpu = await gpuIn(options);
      const { report } = await withEngine(json, (engine) =>
        engine.diagnose('replay', { file, ...options, gpu }),
      );
      print(report, json);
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
