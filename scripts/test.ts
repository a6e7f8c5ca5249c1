/** `npm test [-- PART...]`: sets up what is missing, then runs every check or the parts named. */
import { ensureBrowser } from './tools/browser';
import { ensureCodeServer } from './tools/code-server';
import { ensurePython, ensureTriton, ensureXformers, withPythonTools } from './tools/python';
import { announce, run } from './tools/run';
import { ensureVulkan, workingAdapters } from './tools/vulkan';

await import('./build');
const python = (process.env.ATTNSCOPE_PYTHON = ensurePython());
ensureVulkan();

function vitest(project: string, env: NodeJS.ProcessEnv = {}): void {
  const args = ['node_modules/vitest/vitest.mjs', 'run', '--project', project];
  run(process.execPath, args, { env: { ...process.env, ...env } });
}

function withEditor(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_BROWSER: ensureBrowser(), ATTNSCOPE_CODE_SERVER: ensureCodeServer() };
}

function withLibraries(): NodeJS.ProcessEnv {
  return { ATTNSCOPE_XFORMERS: ensureXformers(python), ATTNSCOPE_TRITON: ensureTriton(python) };
}

const PARTS: Record<string, () => unknown> = {
  lint: () => import('./lint'),
  unit() {
    vitest('unit');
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
    vitest('backends', withLibraries());
  },
  variants() {
    vitest('variants', withLibraries());
  },
  cli() {
    vitest('cli', withLibraries());
  },
  editor() {
    run(process.execPath, ['--import', 'tsx', 'test/editor/run.ts'], {
      env: { ...process.env, ...withEditor() },
    });
  },
  async browser() {
    const { vsix } = await import('./package');
    vitest('browser', { ...withEditor(), ...withLibraries(), ATTNSCOPE_VSIX: vsix });
  },
};

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !(name in PARTS));
if (unknown)
  throw new Error(`There is no part "${unknown}". The parts are ${Object.keys(PARTS).join(', ')}.`);
for (const name of asked.length > 0 ? asked : Object.keys(PARTS)) {
  announce(name);
  await PARTS[name]();
}
announce(
  asked.length > 0
    ? `Passed: ${asked.join(', ')}. The other parts did not run.`
    : 'Every part passed.',
);
