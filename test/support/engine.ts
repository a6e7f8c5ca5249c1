/**
 * What `attnscope check`, `report` and `replay` would answer, from an engine that is running
 * already. Starting Dawn is most of a small check's time, so tests of a diagnosis use these, and
 * tests of flags, output and processes use cli.ts.
 */
import { join } from 'node:path';
import { EXIT_STATUS } from '../../extension/cli/shared';
import { EngineClient, gpuNamed } from '../../extension/engine/client';
import type { CheckRequest } from '../../extension/protocol/check-request';
import type { ReplayRequest } from '../../extension/protocol/engine-messages';
import type { KernelTestRequest } from '../../extension/protocol/kernel-tests';
import { project, PYTHON, QUICK_PYTHON, TEST_ENV } from './cli';
import { ROOT } from './files';

/** They serve one file after another, and end with this process. */
const idle: EngineClient[] = [];
let output = '';

async function ask(...request: Parameters<EngineClient['diagnose']>) {
  // An engine runs one script at a time.
  const engine =
    idle.pop() ??
    new EngineClient({
      dist: join(ROOT, 'dist'),
      node: process.execPath,
      env: TEST_ENV,
      output: { onText: (text) => (output += text) },
    });
  const { report, ...rest } = await engine.diagnose(...request).finally(() => idle.push(engine));
  if (report.problem?.code === 'engine-stopped') console.error(output.slice(-3000));
  return { status: EXIT_STATUS[report.verdict], report, ...rest, engine };
}

const gpuOf = async (name?: string) => (name === undefined ? undefined : gpuNamed(name));

interface CheckOptions extends Pick<CheckRequest, 'steps' | 'env' | 'compile'> {
  gpu?: string;
  python?: string;
  args?: string[];
}

/** Checks this source as train.py, in a folder of its own. */
export async function checked(
  source: string | Buffer,
  { gpu, python = QUICK_PYTHON, args = [], ...options }: CheckOptions = {},
) {
  const cwd = project({ 'train.py': source });
  return ask('check', {
    ...options,
    cwd,
    gpu: await gpuOf(gpu),
    target: { python, script: 'train.py', args },
    destination: { folder: join(cwd, 'capture') },
  });
}

export async function reported(capture: string, gpu?: string) {
  return ask('report', { capture, gpu: await gpuOf(gpu), roots: [] });
}

export function replayed(request: ReplayRequest) {
  return ask('replay', request);
}

/** A count ends the sweep, and not the clock, so that a slow machine gets the same result. */
export function tested(file: string, name: string, options: Partial<KernelTestRequest> = {}) {
  const [cwd, store] = [project(), project()];
  const limits = { seconds: 3600, inputs: 60, seed: 0 };
  // A fork has imported Triton already, if it is there, and not as the interpreter.
  const python = options.env ? PYTHON : QUICK_PYTHON;
  return ask('test', { python, file, name, cwd, store, ...limits, ...options });
}
