/** Runs lower.py under PyPI's CUDA builds of PyTorch. It needs Linux on x86-64 and a C compiler. */
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { ensurePython, pipInstall } from '../../scripts/tools/python';
import { run } from '../../scripts/tools/run';

/** The last patch of each series. */
export const VERSIONS = [
  '2.5.1',
  '2.6.0',
  '2.7.1',
  '2.8.0',
  '2.9.1',
  '2.10.0',
  '2.11.0',
  '2.12.1',
  '2.13.0',
  '2.14.1',
  '2.15.0',
  '2.16.0',
];

/** The compiler of 2.5 does not run on Python 3.13. */
const pythonFor = (version: string): string =>
  version.startsWith('2.5.') ? (process.env.ATTNSCOPE_PYTHON_3_12 ?? 'python3.12') : ensurePython();

/** Against the release's own headers, since the layout of a device's properties changes. */
function ensureMock(torch: string): string {
  const mock = join(torch, 'mock_cuda.so');
  const includes = ['nvidia/cu13', 'nvidia/cuda_runtime', 'triton/backends/nvidia'].map(
    (path) => `-I${join(torch, path, 'include')}`,
  );
  const source = join(import.meta.dirname, '..', 'backends', 'mock_cuda.c');
  if (!existsSync(mock))
    run('cc', ['-shared', '-fPIC', '-Wl,-soname,libcuda.so.1', ...includes, '-o', mock, source]);
  return mock;
}

/** The release is installed into `folder` if it is not there. */
export function ensureRelease(folder: string, version: string) {
  const python = pythonFor(version);
  const torch = join(folder, `torch-${version}`);
  if (!existsSync(torch)) pipInstall(python, torch, [`torch==${version}`, 'numpy', 'setuptools']);
  return { python, torch, mock: ensureMock(torch) };
}

/** One answer for each line, in order. */
export function askRelease(
  folder: string,
  version: string,
  lines: { target: string }[],
): unknown[] {
  const { python, torch, mock } = ensureRelease(folder, version);
  const env = { ...process.env, PYTHONPATH: torch, LD_PRELOAD: mock };
  const answers = new Map<object, unknown>();
  for (const vendor of ['sm_', 'gfx']) {
    const batch = lines.filter(({ target }) => target.startsWith(vendor));
    if (batch.length === 0) continue;
    // -S hides the interpreter's own torch.
    const output = execFileSync(python, ['-S', join(import.meta.dirname, 'lower.py')], {
      input: batch.map((line) => JSON.stringify(line)).join('\n'),
      env,
      encoding: 'utf8',
      maxBuffer: 2 ** 30,
      stdio: ['pipe', 'pipe', 'inherit'],
    }).split('\n');
    for (const [index, line] of batch.entries()) answers.set(line, JSON.parse(output[index]));
  }
  return lines.map((line) => answers.get(line));
}
