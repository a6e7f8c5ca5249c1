/** A sweep's folder: the tensors that its pictures need, and the kernel that its tests are saved for. */
import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import { type Call, type Capture, CaptureError } from '../../capture/capture';
import { emptyCapture } from '../../capture/events';
import { SWEEP_FILE } from '../../capture/names';
import { FORMAT, FORMAT_VERSION, type Manifest } from '../../capture/schema';
import { usage } from '../../common/problems';
import { callOf } from '../../kernel-tests/call';
import type { Kernel } from '../../kernel-tests/kernel';
import type { Trial } from '../../kernel-tests/runner';
import { savedTest } from '../../kernel-tests/saved-test';
import type { Reply } from '../../kernel-tests/worker';
import { messageOf } from '../../model/format';
import type { Finding } from '../../protocol/report';
import { attempt, codeOf } from '../attempt';

/** Past the first, only failing inputs are kept. */
const BYTES_KEPT = { passed: 2 ** 28, failed: 2 ** 29 };

interface Stored {
  kernel: Kernel;
  name: string;
  file: string;
  seed: number;
  calls: (Call | undefined)[];
}

export class KeptTensors {
  readonly calls: Stored['calls'] = [];
  private bytes = 0;

  constructor(private readonly isWanted: boolean) {}

  keepOrRemove(reply: Reply, trial: Trial | undefined, kernel: Kernel | undefined): void {
    const hasRoom = this.bytes < BYTES_KEPT[trial?.state === 'failed' ? 'failed' : 'passed'];
    const call =
      this.isWanted && hasRoom && trial && kernel && callOf(kernel, trial.input, reply, trial.id);
    if (call) {
      this.calls[call.id] = call;
      this.bytes += statSync(reply.file).size;
    } else rmSync(reply.file, { force: true });
  }
}

export function writeSweep(folder: string, stored: Stored): void {
  writeFileSync(join(folder, SWEEP_FILE), JSON.stringify(stored));
}

function readSweep(folder: string): Stored {
  const text = attempt(() => readFileSync(join(folder, SWEEP_FILE), 'utf8'));
  if (text === undefined)
    throw new CaptureError("That sweep's tensors are gone. Test the kernel again.");
  return JSON.parse(text) as Stored;
}

export function sweepAsCapture(folder: string): Capture {
  const manifest: Manifest = { format: FORMAT, version: FORMAT_VERSION, command: [], cwd: '' };
  return {
    ...emptyCapture(folder, manifest),
    calls: readSweep(folder).calls as Call[],
  };
}

export function saveTest(
  {
    sweep,
    findings,
    out,
    replaces,
  }: { sweep: string; findings: Finding[]; out: string; replaces?: boolean },
  probeFolder: string,
): void {
  const { kernel, name, seed, file } = readSweep(sweep);
  const fromTest = (path: string): string =>
    relative(dirname(resolve(out)), path).replaceAll('\\', '/') || '.';
  const textOf = (module: string): string =>
    readFileSync(join(probeFolder, 'attnscope', 'kernel_tests', `${module}.py`), 'utf8');
  const modules = {
    checks: textOf('checks'),
    memory: textOf('memory'),
    definitions: textOf('definitions'),
    triton_launches: textOf('triton_launches'),
  };
  const paths = { file: fromTest(file), importRoot: fromTest(kernel.subject.importRoot) };
  const text = savedTest({ kernel, name, seed, paths, modules }, findings);
  if (resolve(out) === file)
    throw usage("The test would replace the kernel's own file.", 'Choose another name.');
  try {
    writeFileSync(out, text, { flag: replaces ? 'w' : 'wx' });
  } catch (error) {
    const why = codeOf(error) === 'EEXIST' ? 'it exists already' : messageOf(error);
    throw usage(
      `The test cannot go in ${out}: ${why}.`,
      'Name a new file in a folder that exists.',
    );
  }
}
