/**
 * `npm run bench [-- [ADAPTER] [--kernels | --editor | --faults | --sweeps | --ports]]`: the
 * editor's response, a check's cost, how many planted faults are named, and the kernels' speed.
 */
import { delimiter, join } from 'node:path';
import { parseArgs } from 'node:util';
import { build } from 'esbuild';
import { benchChecks } from './bench/check';
import { forBrowserTests } from './tools/installed';
import { ensureFla, ensurePython, ensureTransformers, ensureTriton } from './tools/python';
import { run, TOOLS } from './tools/run';
import { ensureVulkan, workingAdapters } from './tools/vulkan';

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: {
    kernels: { type: 'boolean' },
    editor: { type: 'boolean' },
    faults: { type: 'boolean' },
    sweeps: { type: 'boolean' },
    ports: { type: 'boolean' },
  },
});
if (!process.env.ATTNSCOPE_IS_BUILT) await import('./build');
const python = ensurePython();
ensureVulkan();
const adapters = workingAdapters();
const name = positionals.at(0) ?? [...adapters.keys()].at(0);
const env = adapters.get(name ?? '');
if (!env)
  throw new Error(`The adapters that work here are: ${[...adapters.keys()].join(', ') || 'none'}.`);

// These two take many minutes, so they run only when they are named.
if (values.sweeps) {
  const PYTHONPATH = [ensureTriton(python), ensureFla(python)].join(delimiter);
  run(process.execPath, ['--import', 'tsx', 'test/bench/kernel-faults.ts'], {
    env: { ...process.env, ...env, ATTNSCOPE_PYTHON: python, PYTHONPATH },
  });
  process.exit(0);
}

if (values.ports) {
  const needs = { ATTNSCOPE_PYTHON: python, ATTNSCOPE_TRANSFORMERS: ensureTransformers(python) };
  run(process.execPath, ['--import', 'tsx', 'test/bench/ports.ts'], {
    env: { ...process.env, ...env, ...needs },
  });
  process.exit(0);
}

if (!values.kernels && !values.editor) {
  console.log('Faults planted in copies of models:');
  const needs = { ATTNSCOPE_PYTHON: python, ATTNSCOPE_TRANSFORMERS: ensureTransformers(python) };
  run(process.execPath, ['--import', 'tsx', 'test/bench/planted-faults.ts'], {
    env: { ...process.env, ...needs },
  });
  console.log('\nWhat the experiments on a whole model add to a check:');
  run(python, ['scripts/bench/experiments.py'], {
    env: {
      ...process.env,
      PYTHONPATH: ['extension/probe', needs.ATTNSCOPE_TRANSFORMERS].join(delimiter),
    },
  });
  if (values.faults) process.exit(0);
}

if (!values.kernels) {
  console.log('The editor:');
  const needs = { ...(await forBrowserTests()), ATTNSCOPE_PYTHON: python };
  run(process.execPath, ['--import', 'tsx', 'test/bench/editor.ts'], { env: needs });
  if (values.editor) process.exit(0);

  console.log('\nA check beside the script alone:');
  benchChecks(python, { ...process.env, ...env });
  console.log('\nA step under watch and in anomaly mode, over the same step alone:');
  run(
    python,
    ['scripts/bench/watch.py', 'cpu', 'tiny', 'encoder', 'encoder-no-dropout', 'distilgpt2'],
    {
      env: { ...process.env, PYTHONPATH: ensureTransformers(python) },
    },
  );
  console.log('\nTime, memory and disk at ten times the usual sizes:');
  run(python, ['scripts/bench/scale.py', process.execPath], { env: { ...process.env, ...env } });
}

const outdir = join(TOOLS, 'bench');
await build({
  entryPoints: ['scripts/bench/speed.ts', 'scripts/bench/memory.ts'],
  outdir,
  bundle: true,
  platform: 'node',
  format: 'esm',
  packages: 'external',
  loader: { '.wgsl': 'text' },
});
// jax-js uses iterator helpers, which Node has by default from version 22.
const flags = Number.parseInt(process.versions.node) < 22 ? ['--harmony-iterator-helpers'] : [];
const options = { env: { ...process.env, ...env, ATTNSCOPE_PYTHON: python } };
run(process.execPath, [...flags, join(outdir, 'speed.js')], options);
console.log('\nMemory that one head of dimension 64 adds, at its peak:');
for (const length of ['4096', '8192', '16384']) {
  run(process.execPath, [join(outdir, 'memory.js'), length], {
    ...options,
    stdio: ['ignore', 'inherit', 'ignore'],
  });
}
