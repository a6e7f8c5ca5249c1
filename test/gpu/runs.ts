/** Runs scripts on the GPU. Each leaves its capture, report and output in `.tools/gpu/`. */
import { execFile } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Report } from '../../extension/protocol/report';
import { attnscope, PYTHON } from '../support/cli';
import { ROOT, writeFiles } from '../support/files';
import type { Fork } from '../support/forks';

const KEPT = join(ROOT, '.tools', 'gpu');
/** One cache for all runs, so that the driver compiles each shader once. */
const SHARED = { XDG_CACHE_HOME: join(ROOT, '.tools', 'shader-cache'), OMP_NUM_THREADS: '1' };

export const script = (name: string) => join(import.meta.dirname, 'scripts', name);

export function freshFolder(name: string): string {
  const folder = join(KEPT, name.replace(/[^\w.]+/g, '-'));
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  return folder;
}

/** Figures for docs/reference/measurements.md. */
export function keep(name: string, figures: unknown): void {
  writeFileSync(join(freshFolder(name), 'figures.json'), JSON.stringify(figures, null, 1));
}

interface Extras {
  files?: Record<string, string>;
  env?: NodeJS.ProcessEnv;
}

/** `args` follow `attnscope check`. */
export function checkAs(name: string, args: string[], extras: Extras = {}) {
  return runAs(name, 'check', ['--out', 'capture', ...args], extras);
}

/** `printed` is what the script wrote. */
export async function runAs(
  name: string,
  command: string,
  args: string[],
  { files = {}, env }: Extras = {},
) {
  const folder = writeFiles(freshFolder(name), files);
  const { status, stdout, stderr } = await attnscope(
    [command, '--json', '--python', PYTHON, ...args],
    folder,
    { ...SHARED, ...env },
  );
  writeFiles(folder, { 'report.json': stdout, 'output.txt': stderr });
  return { status, report: JSON.parse(stdout) as Report, printed: stderr };
}

export function checkSource(name: string, source: string, options: string[] = []) {
  return checkAs(name, [...options, 'train.py'], { files: { 'train.py': source } });
}

/** What Python prints, outside any check. */
export async function python(args: string[], { input = '', env = {} } = {}): Promise<string> {
  const options = { env: { ...process.env, ...SHARED, ...env }, maxBuffer: 2 ** 26 };
  const running = promisify(execFile)(PYTHON, args, options);
  running.child.stdin!.end(input);
  return (await running).stdout;
}

/** Runs each `module.function` on CUDA, in a fork. The environment has the probe's settings. */
export async function runVariants(
  names: string[],
  env: NodeJS.ProcessEnv,
): Promise<Record<string, Fork>> {
  const args = [join(ROOT, 'test', 'variants', 'run.py'), '--cuda', ...names];
  // Otherwise merely asking whether there is a GPU spoils CUDA for every fork.
  return JSON.parse(await python(args, { env: { ...env, PYTORCH_NVML_BASED_CUDA_CHECK: '1' } }));
}

/** Moves a script that was written for a CPU, and keeps its line numbers. */
export function onCuda(source: string): string {
  return source
    .replaceAll('"cpu"', '"cuda"')
    .replace(/^import /m, 'import torch; torch.set_default_device("cuda"); import ');
}

export function eventsOf({ capture }: Report, kind: string) {
  const processes = join(capture!, 'processes');
  return readdirSync(processes)
    .flatMap((pid) => readFileSync(join(processes, pid, 'events.jsonl'), 'utf8').split('\n'))
    .filter(Boolean)
    .map((line) => JSON.parse(line))
    .filter(({ event }) => event === kind);
}

/** Everything that speaks against a run, in words that make a failure readable. */
export function alarmsOf({ findings, problem }: Pick<Report, 'findings' | 'problem'>): string[] {
  const alarms = findings
    .filter(({ severity }) => severity !== 'note')
    .map(({ code, line, message }) => `${line} [${code}] ${message}`);
  return problem ? [...alarms, `[${problem.code}] ${problem.message}`] : alarms;
}

/** The sites whose gradients were not compared, and why. */
export function gapsOf({ calls, coverage }: Report): string[] {
  return coverage.sites
    .filter(({ compared }) => compared !== 'gradients')
    .map(({ site, skipped }) => `${calls.find((call) => call.site === site)?.module}: ${skipped}`);
}
