/** `npm test [-- PART...]`: sets up what is missing, then runs every check or the parts named. */
import { alongside } from './tools/alongside';
import { ensureBrowser } from './tools/browser';
import { ensureCodeServer } from './tools/code-server';
import {
  ensureOldestPython,
  ensurePython,
  ensureTransformers,
  TRAINER_FOR_OLDEST,
  ensureTriton,
  ensureXformers,
  withPythonTools,
} from './tools/python';
import { announce, run } from './tools/run';
import { ensureVulkan, workingAdapters } from './tools/vulkan';

// A second build would take dist/ from under the parts that are running.
if (!process.env.ATTNSCOPE_IS_BUILT) await import('./build');
const python = (process.env.ATTNSCOPE_PYTHON = ensurePython());
ensureVulkan();

function vitest(project: string, env: NodeJS.ProcessEnv = {}): void {
  const args = ['node_modules/vitest/vitest.mjs', 'run', '--project', project];
  run(process.execPath, args, { env: { ...process.env, ...env } });
}

function withEditor(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_BROWSER: ensureBrowser(), ATTNSCOPE_CODE_SERVER: ensureCodeServer() };
}

function withXformers(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_XFORMERS: ensureXformers(python) };
}

function withTriton(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_TRITON: ensureTriton(python) };
}

const PARTS: Record<string, () => unknown> = {
  lint: () => import('./lint'),
  unit() {
    vitest('unit');
  },
  editor() {
    run(process.execPath, ['--import', 'tsx', 'test/editor/run.ts'], {
      env: { ...process.env, ...withEditor() },
    });
  },
  async browser() {
    const { vsix } = await import('./package');
    vitest('browser', { ...withEditor(), ...withTriton(), ATTNSCOPE_VSIX: vsix });
  },
  models() {
    const oldest = ensureOldestPython();
    vitest('models', {
      ...withPythonTools(python),
      ATTNSCOPE_TRANSFORMERS: ensureTransformers(python),
      ATTNSCOPE_OLDEST_PYTHON: oldest,
      ATTNSCOPE_OLDEST_TRANSFORMERS: ensureTransformers(oldest, TRAINER_FOR_OLDEST),
    });
  },
  probe() {
    run(python, ['-m', 'pytest', '-q'], { env: withPythonTools(python) });
  },
  kernels() {
    const adapters = workingAdapters();
    if (adapters.size === 0)
      throw new Error('Dawn finds no adapter: install a Vulkan driver, or a conda client.');
    for (const [name, env] of adapters) {
      console.log(`Adapter: ${name}`);
      vitest('kernels', env);
    }
  },
  backends() {
    vitest('backends', withXformers());
  },
  variants() {
    vitest('variants', { ...withXformers(), ...withTriton() });
  },
  cli() {
    vitest('cli', withXformers());
  },
};

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !(name in PARTS));
if (unknown)
  throw new Error(`There is no part "${unknown}". The parts are ${Object.keys(PARTS).join(', ')}.`);

/** A whole run takes these beside the others. `cli` alone fills two cores, so it comes last. */
const SECOND_LANE = ['kernels', 'probe', 'backends', 'variants', 'cli'];

function startSecondLane(): () => Promise<void> {
  // What both lanes need is installed first, or they would both install it.
  withPythonTools(python);
  const env = { ...process.env, ...withTriton(), ATTNSCOPE_IS_BUILT: '1' };
  return alongside(process.execPath, ['--import', 'tsx', 'scripts/test.ts', ...SECOND_LANE], env);
}

const joinSecondLane = asked.length > 0 ? undefined : startSecondLane();
const firstLane = Object.keys(PARTS).filter((name) => !SECOND_LANE.includes(name));
for (const name of asked.length > 0 ? asked : firstLane) {
  announce(name);
  await PARTS[name]();
}
await joinSecondLane?.();
if (!process.env.ATTNSCOPE_IS_BUILT)
  announce(
    asked.length > 0
      ? `Passed: ${asked.join(', ')}. The other parts did not run.`
      : 'Every part passed.',
  );
