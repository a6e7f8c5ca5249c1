/**
 * `npx tsx test/tiles/record-compiles.ts GROUP [FOLDER]`: compiles one group of kernels under PyPI's
 * builds of PyTorch and rewrites its file. It takes each release and its mock GPU from
 * FOLDER/torch-VERSION, where record-choices.ts installs them. Run index-compiles.ts afterwards.
 */
import { execFileSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import type { Tiles } from '../../extension/model/tiles/types';
import { ensurePython } from '../../scripts/tools/python';
import { announce, TOOLS } from '../../scripts/tools/run';
import { type Order, PLANS, RELEASES } from './compile-plans';
import { type Compile, saveGroup } from './compiles';

interface Answer {
  triton: string;
  kernels: (Pick<Compile, 'bytes' | 'columns' | 'registers'> & {
    tiles?: Tiles;
    failure?: string;
  })[];
}

const [group, folder = join(TOOLS, 'releases')] = process.argv.slice(2);
if (!(group in PLANS)) throw new Error(`Name a group: ${Object.keys(PLANS).join(', ')}.`);

function answersTo(torch: string, orders: Order[]): Answer[] {
  if (orders.length === 0) return [];
  const path = resolve(folder, `torch-${torch}`);
  // The compiler of 2.5 does not run on Python 3.13.
  const python = torch.startsWith('2.5.')
    ? (process.env.ATTNSCOPE_PYTHON_3_12 ?? 'python3.12')
    : ensurePython();
  const output = execFileSync(python, ['-S', join(import.meta.dirname, 'compile.py')], {
    input: orders.map((order) => JSON.stringify(order)).join('\n'),
    env: { ...process.env, PYTHONPATH: path, LD_PRELOAD: join(path, 'mock_cuda.so') },
    encoding: 'utf8',
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  return output
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

function compilesOf(torch: string, orders: Order[]): Compile[] {
  return answersTo(torch, orders).flatMap(({ triton, kernels }, index) =>
    kernels.flatMap(({ tiles, failure, ...needs }) => {
      const call = orders[index];
      if (failure) console.log(call.target, tiles, failure);
      // A kernel that was not lowered, or took too long, says nothing about the compiler.
      if (!tiles || failure === 'timeout') return [];
      return { group, triton, kernel: { call, target: call.target, tiles }, ...needs };
    }),
  );
}

const compiles = RELEASES.flatMap((torch) => {
  announce(`PyTorch ${torch}`);
  const orders = PLANS[group](torch);
  // One process serves one vendor.
  return ['sm_', 'gfx'].flatMap((vendor) =>
    compilesOf(
      torch,
      orders.filter(({ target }) => target.startsWith(vendor)),
    ),
  );
});
saveGroup(group, compiles);
