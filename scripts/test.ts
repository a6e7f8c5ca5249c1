/**
 * `npm test [-- [all] PART...]`: sets up what is missing, then runs the parts named, or every part.
 * `all` adds the longest tests.
 */
import { SHADER_CACHE } from '../test/support/files';
import { ensureBrowser } from './tools/browser';
import { ensureBuilt } from './tools/built';
import { ensureCodeServer } from './tools/code-server';
import { inLanes } from './tools/lanes';
import { OWN_TARGET, targetNamed } from './tools/node';
import { forProbeTests } from './tools/probe-tests';
import {
  ensureOldestPython,
  ensurePython,
  ensureTransformers,
  TRAINER_FOR_OLDEST,
  ensureTriton,
  ensureXformers,
  quickenImports,
  withPythonTools,
} from './tools/python';
import { announce, run } from './tools/run';
import { ensureVulkan, workingAdapters } from './tools/vulkan';

// Hundreds of processes import the same modules and compile the same shaders.
delete process.env.PYTHONDONTWRITEBYTECODE;
process.env.MESA_SHADER_CACHE_DIR = SHADER_CACHE;
// PyTorch's idle threads would spin on cores that other tests need.
process.env.OMP_WAIT_POLICY = 'passive';

if (process.argv.includes('all')) process.env.ATTNSCOPE_ALL = '1';
const isAll = Boolean(process.env.ATTNSCOPE_ALL);

await ensureBuilt();
const python = (process.env.ATTNSCOPE_PYTHON = ensurePython());
if (!process.env.ATTNSCOPE_IN_LANES) {
  quickenImports(python);
  ensureVulkan();
}

function vitest(project: string, env: NodeJS.ProcessEnv = {}): void {
  const args = ['node_modules/vitest/vitest.mjs', 'run', '--project', project];
  run(process.execPath, args, { env: { ...process.env, ...env } });
}

function withEditor(): NodeJS.ProcessEnv {
  return {
    OMP_NUM_THREADS: '1',
    ATTNSCOPE_BROWSER: ensureBrowser(),
    ATTNSCOPE_CODE_SERVER: ensureCodeServer(),
  };
}

function withOldestTorch(): NodeJS.ProcessEnv {
  const oldest = ensureOldestPython();
  quickenImports(oldest);
  return {
    ATTNSCOPE_OLDEST_PYTHON: oldest,
    ATTNSCOPE_OLDEST_TRANSFORMERS: ensureTransformers(oldest, TRAINER_FOR_OLDEST),
  };
}

function withXformers(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_XFORMERS: ensureXformers(python) };
}

function withTriton(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_TRITON: ensureTriton(python) };
}

async function ownVsix(): Promise<string> {
  const { packVsix } = await import('./tools/vsix');
  return packVsix(targetNamed(OWN_TARGET));
}

function editorSuite(...args: string[]): void {
  run(process.execPath, ['--import', 'tsx', 'test/editor/run.ts', ...args]);
}

/** The longest come first, so that a whole run's lanes end together. Lint is early, to fail early. */
const PARTS: Record<string, () => unknown> = {
  cli() {
    vitest('cli', {
      ...withXformers(),
      ...withTriton(),
      ATTNSCOPE_PYTEST: withPythonTools(python).PYTHONPATH,
    });
  },
  async browser() {
    vitest('browser', { ...withEditor(), ...withTriton(), ATTNSCOPE_VSIX: await ownVsix() });
  },
  lint: () => import('./lint'),
  variants() {
    vitest('variants', { ...withXformers(), ...withTriton() });
  },
  models() {
    vitest('models', {
      ...withPythonTools(python),
      ATTNSCOPE_TRANSFORMERS: ensureTransformers(python),
      ...(isAll && withOldestTorch()),
    });
  },
  probe() {
    run(python, ['-m', 'pytest', '-q'], { env: forProbeTests(python) });
  },
  editor() {
    editorSuite();
  },
  kernels() {
    const adapters = workingAdapters();
    if (adapters.size === 0)
      throw new Error('Dawn finds no adapter: install a Vulkan driver, or a conda client.');
    for (const [at, [name, env]] of [...adapters].slice(0, isAll ? undefined : 1).entries()) {
      console.log(`Adapter: ${name}`);
      vitest('kernels*', { ...env, ATTNSCOPE_LATER_ADAPTER: at > 0 ? '1' : '' });
    }
  },
  release() {
    vitest('release');
  },
  unit() {
    vitest('unit');
  },
  backends() {
    vitest('backends', withXformers());
  },
};

/** These run only when they are named. */
const EXTRAS: typeof PARTS = {
  stacks() {
    vitest('stacks');
  },
  async desktop() {
    const { stageOf } = await import('./tools/vsix');
    await ownVsix();
    editorSuite('--desktop', '--extension', stageOf(targetNamed(OWN_TARGET)));
  },
};

const asked = process.argv.slice(2).filter((name) => name !== 'all');
const known = { ...PARTS, ...EXTRAS };
const unknown = asked.find((name) => !(name in known));
if (unknown)
  throw new Error(`There is no part "${unknown}". The parts are ${Object.keys(known).join(', ')}.`);

if (asked.length === 0) {
  // What several parts need is installed first, or each would install it.
  await import('./setup');
  ensureBrowser();
  process.env.ATTNSCOPE_IN_LANES = '1';
  const parts = [...(isAll ? ['stacks'] : []), ...Object.keys(PARTS)];
  await inLanes(parts.map((name) => [name, ['--import', 'tsx', 'scripts/test.ts', name]]));
  announce(`Every part passed.${isAll ? '' : ' `npm test -- all` adds the longest tests.'}`);
} else {
  for (const name of asked) {
    announce(name);
    await known[name]();
  }
  if (!process.env.ATTNSCOPE_IN_LANES)
    announce(`Passed: ${asked.join(', ')}. The other parts did not run.`);
}
