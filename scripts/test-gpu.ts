/** `npm run test:gpu [-- PART...]`: the checks that need an NVIDIA GPU. docs/reference/measurements.md lists them. */
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { pythonOnPath } from '../extension/engine/script/python';
import { ensureBuilt } from './tools/built';
import { announce, succeeds } from './tools/run';

const python = process.env.ATTNSCOPE_PYTHON ?? pythonOnPath() ?? 'python';
const WATCHED_MODELS = ['encoder', 'encoder-no-dropout', 'encoder-wide', 'gpt2-shaped'];
const VITEST = [process.execPath, 'node_modules/vitest/vitest.mjs', 'run', '--project'];
/** Every check is a Python process and an engine, and several test files run at once. */
const CHECKS_PER_FILE = Math.max(1, Math.floor(availableParallelism() / 4));

/** Each part's command. */
const PARTS: Record<string, string[]> = {
  kernels: [...VITEST, 'kernels*'],
  cuda: [...VITEST, 'gpu', `--maxConcurrency=${CHECKS_PER_FILE}`],
  bench: [process.execPath, '--import', 'tsx', 'scripts/bench.ts', 'default', '--kernels'],
  'bench-watch': [python, 'scripts/bench/watch.py', 'cuda', ...WATCHED_MODELS],
};

/** What a Python statement must get through, and what to say if it does not. */
const NEEDS = [
  [
    'import torch; assert torch.version.cuda and torch.cuda.is_available()',
    'PyTorch and a CUDA GPU',
  ],
  ['import torch; assert torch.cuda.get_device_capability() >= (8, 0)', 'a GPU of sm_80 or later'],
  ['import triton, transformers', 'the packages triton and transformers'],
];

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

const asked = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
const unknown = asked.find((name) => !(name in PARTS));
if (unknown) fail(`There is no part "${unknown}". The parts are ${Object.keys(PARTS).join(', ')}.`);

const passes = (statement: string): boolean => succeeds(python, ['-c', statement]);
if (!passes(NEEDS.map(([statement]) => statement).join('\n'))) {
  const [, need] = NEEDS.find(([statement]) => !passes(statement)) ?? NEEDS[0];
  fail(`These tests need ${need}, which ${python} lacks. ATTNSCOPE_PYTHON names another Python.`);
}

await ensureBuilt();
const env = { ...process.env, ATTNSCOPE_PYTHON: python };

// Time on a GPU is dear, so one part's failure does not keep the others from running.
const failed = asked.filter((name) => {
  announce(name);
  const [program, ...args] = PARTS[name];
  return spawnSync(program, args, { env, stdio: 'inherit' }).status !== 0;
});
if (failed.length > 0) fail(`\nFailed: ${failed.join(', ')}.`);
announce(`Passed: ${asked.join(', ')}.`);
