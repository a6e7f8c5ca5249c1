/** `check` and `watch`, which run the user's script. */
import { join } from 'node:path';
import { type Command, Option } from 'commander';
import envPaths from 'env-paths';
import { COMPILE_CHOICES } from '../common/constants';
import { CheckProblem, usage } from '../common/problems';
import { type EngineClient, NO_PYTHON, pythonOnPath } from '../engine/client';
import type { CheckRequest } from '../protocol/check-request';
import type { Diagnosis, Live } from '../protocol/engine-messages';
import { alertFilter } from '../text/alerts';
import { formatAlert } from '../text/report';
import {
  diagnose,
  GPU_OPTION,
  gpuIn,
  HTML_OPTION,
  JSON_OPTION,
  type Options,
  PYTHON_OPTION,
} from './shared';
import { positiveInteger, positiveNumber } from './values';

type RunOptions = Options &
  Pick<
    CheckRequest,
    'steps' | 'cpu' | 'compile' | 'budget' | 'write' | 'tokens' | 'tensorboard' | 'healthEvery'
  > & {
    out?: string;
    tryFix?: boolean;
  };

const DESCRIPTIONS = {
  check: 'run a script unchanged, replay its attention calls and diagnose them',
  watch: 'as check, but cheap enough for a whole run; Ctrl+C stops it with a report',
};

export function addRunCommand(program: Command, name: keyof typeof DESCRIPTIONS): void {
  const watch = name === 'watch';
  const command = program
    .command(name)
    .description(DESCRIPTIONS[name])
    .usage(`[options] SCRIPT [ARG...]\n       attnscope ${name} [options] -- COMMAND...`)
    .argument(
      '<script...>',
      'a Python file or notebook and its arguments, or a whole command after --',
    )
    .option(...PYTHON_OPTION)
    .option(
      '--steps <n>',
      'stop after this many optimizer steps (default: run to the end)',
      positiveInteger,
    )
    .option(...GPU_OPTION)
    .option('--cpu', 'run a CUDA script on the CPU')
    .addOption(
      new Option(
        '--compile <what>',
        `under torch.compile: run eager stand-ins, keep the compiled code, or compare the two (default: ${watch ? 'keep' : 'eager'})`,
      ).choices(COMPILE_CHOICES),
    )
    .option(
      '--budget <mb>',
      `disk for tensors, per process (default: ${watch ? 1024 : 6144})`,
      positiveNumber,
    )
    .addOption(new Option('--write', 'let the script change files, as watch does').hideHelp(watch))
    .option('--tokens', "also record the model's raw inputs, such as token ids")
    .option('--out <dir>', 'a new or empty folder for the capture')
    .option(...HTML_OPTION)
    .option(...JSON_OPTION)
    .passThroughOptions()
    .action(async (operands: string[], options: RunOptions) => {
      const { json, out, steps, cpu, compile, budget, write, tokens } = options;
      const { cache } = envPaths('attnscope', { suffix: '' });
      const request: CheckRequest = {
        watch,
        steps,
        cpu,
        compile,
        budget,
        write,
        tokens,
        tensorboard: options.tensorboard,
        healthEvery: options.healthEvery,
        target: targetOf(operands, options),
        cwd: process.cwd(),
        gpu: await gpuIn(options),
        destination: out ? { folder: out } : { store: join(cache, 'captures') },
      };
      const check = async (engine: EngineClient): Promise<Diagnosis> => {
        const diagnosis = await engine.diagnose('check', request);
        if (options.tryFix) {
          const { tryFirstFix } = await import('./try-fix');
          await tryFirstFix(engine, request, diagnosis, join(cache, 'trials'));
        }
        if (!json && diagnosis.report.capture) process.stdout.write('\n');
        return diagnosis;
      };
      const script = operands.find((operand) => operand.endsWith('.py')) ?? operands[0];
      await diagnose(options, script, check, watch ? alerter() : undefined);
    });
  if (watch)
    command
      .option('--tensorboard <dir>', "write each head's largest score and entropy there")
      .option(
        '--health-every <n>',
        'measure the heads at every nth step (default: as 1% of the time allows)',
        positiveInteger,
      );
  else
    command.option(
      '--try-fix',
      'then run it again with the first edit made in a copy, and compare',
    );
}

/** Prints each finding once, as soon as it is known. */
function alerter(): (live: Live) => void {
  const isAlert = alertFilter();
  return (live) => {
    if (live.type !== 'interim') return;
    for (const finding of live.diagnosis.report.findings.filter(isAlert))
      process.stderr.write(formatAlert(finding));
  };
}

function targetOf(operands: string[], options: Options): CheckRequest['target'] {
  if (process.argv.at(-operands.length - 1) === '--') {
    if (!options.python) return { command: operands };
    throw usage(
      '--python has no effect on a command after --.',
      'Name the interpreter in the command.',
    );
  }
  const python = options.python ?? pythonOnPath();
  if (!python) throw new CheckProblem(NO_PYTHON);
  return { python, script: operands[0], args: operands.slice(1) };
}
