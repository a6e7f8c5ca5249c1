import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, existsSync, readFileSync, rmSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { pythonOnPath } from '../../extension/engine/script/python';
import { condaClient, condaCreate } from './conda';
import { installOnce } from './install';
import { ROOT, run, succeeds, TOOLS } from './run';

const TORCH_VERSION = '2.14.1';
/** Later releases of both need torch 2.6. */
export const TRAINER_FOR_OLDEST = { transformers: '4.57.6', accelerate: '1.10.1' };
const TRAINER = { transformers: '5.27.1', accelerate: '1.16.0' };
const TRITON_VERSION = '3.8.0';
const FLA_VERSION = '0.6.2';
export const OLDEST_TORCH = '2.5.1';
const JUPYTER = { ipykernel: '7.4.0', ipython: '9.19.1', debugpy: '1.8.23' };
const TENSORBOARD_VERSION = '2.22.0';
const XFORMERS_VERSION = '0.0.34';

/** ATTNSCOPE_PYTHON, else the Python on PATH if it has a recent torch, else one in `.tools`. */
export function ensurePython(): string {
  if (process.env.ATTNSCOPE_PYTHON) return process.env.ATTNSCOPE_PYTHON;
  const onPath = pythonOnPath();
  if (onPath && succeeds(onPath, ['-c', 'import torch; assert torch.__version__ >= (2, 5)']))
    return onPath;
  return installTorch('python', TORCH_VERSION, []);
}

/** The oldest release that the probe supports. Its compiler needs a Python before 3.13. */
export function ensureOldestPython(): string {
  return (
    process.env.ATTNSCOPE_OLDEST_PYTHON ??
    installTorch(`python-torch-${OLDEST_TORCH}`, OLDEST_TORCH, ['python=3.12'])
  );
}

/** A release from PyPI, where new ones appear first. On Linux it brings 6 GB of CUDA libraries. */
export function ensureWheel(version: string): string {
  return interpreterIn(
    installOnce(`wheel-torch-${version}`, (prefix) => {
      installWheel(ensurePython(), prefix, version);
    }),
  );
}

function installWheel(python: string, prefix: string, version: string): void {
  run(python, ['-m', 'venv', prefix]);
  const options = ['--quiet', '--no-compile', '--no-cache-dir'];
  run(interpreterIn(prefix), ['-m', 'pip', 'install', ...options, `torch==${version}`, 'numpy']);
}

function installTorch(name: string, version: string, fromConda: string[]): string {
  return interpreterIn(
    installOnce(name, (prefix) => {
      const [conda, onPath] = [condaClient(), pythonOnPath()];
      if (conda) {
        condaCreate(conda, prefix, [`pytorch-cpu=${version}`, 'numpy', 'pip', ...fromConda]);
        return;
      }
      if (!onPath)
        throw new Error('Install Python 3.10 or newer, or a conda client such as micromamba.');
      installWheel(onPath, prefix, version);
    }),
  );
}

/** A folder for PYTHONPATH. Named site-packages, it counts as a library and not as the user's code. */
export function ensureTransformers(python: string, { transformers, accelerate } = TRAINER): string {
  const folder = installOnce(`transformers-${transformers}-${tagOf(python)}`, (parent) => {
    const target = join(parent, 'site-packages');
    pipInstall(python, target, [`transformers==${transformers}`, 'psutil']);
    // With its dependencies it would bring a torch of its own.
    pipInstall(python, target, ['--no-deps', '--upgrade', `accelerate==${accelerate}`]);
  });
  return join(folder, 'site-packages');
}

/**
 * Has this interpreter load usercustomize.py in every process started from here. One outside
 * `.tools` is left alone, since its user's own packages would be hidden.
 */
export function quickenImports(python: string): void {
  if (!python.startsWith(TOOLS)) return;
  process.env.PYTHONUSERBASE = join(TOOLS, 'python-user');
  const code = 'import site; print(site.getusersitepackages())';
  const folder = execFileSync(python, ['-c', code], { encoding: 'utf8' }).trim();
  const name = 'usercustomize.py';
  cpSync(join(import.meta.dirname, name), join(folder, name));
}

export function tagOf(python: string): string {
  const code = 'import sys; print(sys.implementation.cache_tag)';
  return execFileSync(python, ['-c', code], { encoding: 'utf8' }).trim();
}

/** The environment in which `python -m` finds pytest, mypy and ruff. The interpreter stays untouched. */
export function withPythonTools(python: string): NodeJS.ProcessEnv {
  const requirements = join(ROOT, 'test', 'requirements.txt');
  const hash = createHash('sha256').update(readFileSync(requirements)).digest('hex').slice(0, 8);
  const folder = installOnce(`lint-${tagOf(python)}-${hash}`, (target) => {
    pipInstall(python, target, ['-r', requirements]);
  });
  return {
    ...process.env,
    PYTHONPATH: [folder, process.env.PYTHONPATH].filter(Boolean).join(delimiter),
  };
}

/** A folder for PYTHONPATH that holds xformers alone. Its Python code runs on a CPU build of torch. */
export function ensureXformers(python: string): string {
  return installOnce(`xformers-${XFORMERS_VERSION}`, (target) => {
    installXformers(python, target, XFORMERS_VERSION);
  });
}

/** A folder for PYTHONPATH that holds Triton alone. It compiles without a GPU, on Linux only. */
export function ensureTriton(python: string): string {
  return installOnce(`triton-${TRITON_VERSION}`, (target) => {
    pipInstall(python, target, ['--no-deps', `triton==${TRITON_VERSION}`]);
  });
}

/** A folder for PYTHONPATH with a Jupyter kernel, its client, and debugpy. */
export function ensureJupyter(python: string): string {
  const packages = Object.entries(JUPYTER).map(([name, version]) => `${name}==${version}`);
  const folder = installOnce(`ipykernel-${JUPYTER.ipykernel}-${tagOf(python)}`, (parent) => {
    pipInstall(python, join(parent, 'site-packages'), packages);
  });
  return join(folder, 'site-packages');
}

/** A folder for PYTHONPATH with TensorBoard's writer and reader of events, without its server. */
export function ensureTensorboard(python: string): string {
  return installOnce(`tensorboard-${TENSORBOARD_VERSION}-${tagOf(python)}`, (target) => {
    const packages = [`tensorboard==${TENSORBOARD_VERSION}`, 'protobuf', 'absl-py'];
    pipInstall(python, target, ['--no-deps', ...packages]);
  });
}

/** A folder for PYTHONPATH with a third party's Triton kernels. */
export function ensureFla(python: string): string {
  const folder = installOnce(`fla-core-${FLA_VERSION}`, (parent) => {
    pipInstall(python, join(parent, 'site-packages'), [
      '--no-deps',
      `fla-core==${FLA_VERSION}`,
      'einops',
    ]);
  });
  return join(folder, 'site-packages');
}

/** Linux's wheel on every platform, since some have none and the compiled part is not needed. */
export function installXformers(python: string, target: string, version: string): void {
  const wheel = ['--platform=manylinux_2_28_x86_64', '--python-version=3.12'];
  pipInstall(python, target, ['--no-deps', ...wheel, `xformers==${version}`]);
  // FlashAttention-3 is optional, and fails the import without CUDA or on another Python.
  for (const library of ['flash_attn_3/_C.so', '_C_flashattention3.so'])
    rmSync(join(target, 'xformers', library), { force: true });
}

export function pipInstall(
  python: string,
  target: string,
  args: string[],
  env: NodeJS.ProcessEnv = {},
): void {
  // Few of the modules are ever imported, and Python compiles those then.
  const options = ['--quiet', '--no-compile', '--root-user-action=ignore', '--target', target];
  run(python, ['-m', 'pip', 'install', ...options, ...args], { env: { ...process.env, ...env } });
}

function interpreterIn(prefix: string): string {
  const candidates = ['bin/python', 'python.exe', 'Scripts/python.exe'].map((path) =>
    join(prefix, path),
  );
  return candidates.find((path) => existsSync(path)) ?? candidates[0];
}
