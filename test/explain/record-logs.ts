/**
 * `npx tsx test/explain/record-logs.ts FOLDER [NAME...]` writes logs/ again, from real failures.
 * CUDA builds of PyTorch go into FOLDER, and run on the mock GPU. So do IPython, rich and pytest.
 */
import { spawnSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipInstall } from '../../scripts/tools/python';
import { fromEnvironment, ROOT } from '../support/files';
import { ensureRelease } from '../tiles/releases';
import { ON_CPU } from './expected';

const [folder, ...only] = process.argv.slice(2);
const [PYTHON, XFORMERS, TRITON] = ['PYTHON', 'XFORMERS', 'TRITON'].map((name) =>
  fromEnvironment(`ATTNSCOPE_${name}`),
);
const FAILURES = join(import.meta.dirname, 'failures.py');
const PRINTERS = process.env.ATTNSCOPE_PRINTERS ?? join(folder, 'printers');

type Run = () => { command: string[]; path: string[]; env?: NodeJS.ProcessEnv };

const onCpu =
  (path: string[], ...args: string[]): Run =>
  () => ({ command: [PYTHON, ...args], path });

const printed =
  (...args: string[]): Run =>
  () => {
    if (!existsSync(PRINTERS)) pipInstall(PYTHON, PRINTERS, ['ipython', 'rich', 'pytest']);
    return { command: [PYTHON, ...args], path: [PRINTERS, import.meta.dirname] };
  };

const onMock =
  (version: string, ...args: string[]): Run =>
  () => {
    const { python, torch, mock } = ensureRelease(folder, version);
    const env = { LD_PRELOAD: mock, MOCK_CAPABILITY: '80', PYTHONDONTWRITEBYTECODE: '1' };
    return { command: [python, '-S', ...args], path: [torch, XFORMERS], env };
  };

const flex = (version: string, target: string, dim: number, scope: string, options = {}): Run =>
  onMock(
    version,
    join(ROOT, 'test', 'tiles', 'train_on_mock.py'),
    ...[target, String(dim), scope, JSON.stringify(options)],
  );

const each = (names: string, run: (name: string) => Run): Record<string, Run> =>
  Object.fromEntries(names.split(/\s+/).map((name) => [name, run(name)]));

const RUNS: Record<string, Run> = {
  ...each(Object.keys(ON_CPU).join(' '), (name) => onCpu([], FAILURES, name)),
  xformers_on_cpu: onCpu([XFORMERS], FAILURES, 'xformers_on_cpu'),
  own_kernel: onCpu([TRITON, join(ROOT, 'test', 'variants')], FAILURES, 'own_kernel'),
  ...each(
    'cuda_flash_float32 cuda_fused_odd_heads cuda_misaligned_bias xformers_bias xformers_odd_heads',
    (name) => onMock('2.10.0', FAILURES, name),
  ),
  flex_backward_overflow: flex('2.5.1', 'sm_89', 128, 'alone'),
  flex_no_choices: flex('2.6.0', 'sm_80', 128, 'alone'),
  flex_model_overflow: flex('2.10.0', 'sm_89', 256, 'model'),
  flex_one_stage_overflow: flex('2.14.1', 'sm_89', 256, 'alone'),
  flex_undividing_tile: flex('2.14.1', 'sm_80', 64, 'alone', { BLOCK_M: 256 }),
  torchrun: onCpu(
    [],
    '-m',
    'torch.distributed.run',
    '--standalone',
    '--nproc-per-node=2',
    '--tee=3',
    FAILURES,
    'nested_narrow',
  ),
  ipython: printed(
    '-m',
    'IPython',
    '--colors=linux',
    '-c',
    'import failures\nfailures.nested_narrow()',
  ),
  rich: printed(
    '-c',
    'import failures, rich.traceback as t; t.install(); failures.second_derivative()',
  ),
  pytest: printed(
    '-m',
    'pytest',
    '-qp',
    'no:cacheprovider',
    '-o',
    'python_functions=second_*',
    FAILURES,
  ),
};

for (const [name, run] of Object.entries(RUNS)) {
  if (only.length > 0 && !only.includes(name)) continue;
  const { command, path, env } = run();
  const { stdout, stderr } = spawnSync(command[0], command.slice(1), {
    encoding: 'utf8',
    env: { ...process.env, ...env, PYTHONPATH: path.join(':') },
  });
  const text = (stdout + stderr)
    .replace(
      /\/[\w./-]*?\/(?:site-packages|(?:torch|xformers|triton)-[\d.]+|printers)\//g,
      '/venv/lib/site-packages/',
    )
    .replace(/\/[\w./-]*?\/lib\/(python3\.\d+)\//g, '/usr/lib/$1/')
    .replace(/\/[\w./-]*?\/test\/(?:tiles\/\.\.\/)?\w+\//g, '/project/')
    .replace(/(Triggered internally at )\S*?\/(aten|torch)\//g, '$1/pytorch/$2/')
    .replace(/(of binary: )\S+/g, '$1/venv/bin/python')
    .replace(/(host\s+: )\S+/g, '$1node');
  writeFileSync(join(import.meta.dirname, 'logs', `${name}.txt`), text);
}
