/**
 * `npx tsx test/tiles/record-compiles.ts GROUP [FOLDER]`: compiles one group of kernels under PyPI's
 * builds of PyTorch and rewrites its file. Each release is taken from
 * FOLDER/torch-VERSION, or installed there. Run index-compiles.ts afterwards.
 */
import { execFileSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import type { Tiles } from '../../extension/model/tiles/types';
import { announce, TOOLS } from '../../scripts/tools/run';
import { type Order, PLANS } from './compile-plans';
import { type Compile, saveGroup } from './compiles';
import { ensureRelease, VERSIONS } from './releases';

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
  const { python, torch: path, mock } = ensureRelease(resolve(folder), torch);
  const output = execFileSync(python, ['-S', join(import.meta.dirname, 'compile.py')], {
    input: orders.map((order) => JSON.stringify(order)).join('\n'),
    env: { ...process.env, PYTHONPATH: path, LD_PRELOAD: mock },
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

const compiles = VERSIONS.flatMap((torch) => {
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
