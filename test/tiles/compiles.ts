/** The recorded compiles: one CSV file for each experiment, one row for each kernel. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { flexRelease } from '../../extension/model/tiles/releases';
import {
  type Captured,
  type FlexKernel,
  isForward,
  type TileDtype,
} from '../../extension/model/tiles/types';

export const COMPILES = join(import.meta.dirname, 'compiles');

export interface Compile {
  /** The file's name. */
  group: string;
  kernel: FlexKernel;
  triton: string;
  /** Absent where the compiler crashed. */
  bytes?: number;
  columns?: number;
  registers?: number;
}

const INDEXED_BY: Record<string, Captured['by']> = { p: 'pair', q: 'query', k: 'key' };

const optional = (text: string) => (text ? Number(text) : undefined);

function kernelOf(row: Record<string, string>): FlexKernel {
  const [a, b, c, d] = row.tiles.split('x').map(Number);
  const launch = { num_stages: Number(row.stages), num_warps: Number(row.warps) };
  return {
    call: {
      torch: row.torch,
      dtype: row.dtype === 'tf32' ? 'f32' : (row.dtype as TileDtype),
      tf32: row.dtype === 'tf32',
      qkDim: Number(row.qk),
      vDim: Number(row.v),
      queries: Number(row.queries),
      keys: Number(row.keys),
      isDynamic: row.dynamic === '1',
      blockSize: row.block ? [Number(row.block), Number(row.block)] : undefined,
      captured: (row.captured.match(/\S+/g) ?? []).map(([by, bytes, learned]) => ({
        by: INDEXED_BY[by],
        bytes: Number(bytes),
        learned: learned === 'g',
      })),
      options: {},
    },
    target: row.target,
    tiles: c
      ? { BLOCK_M1: a, BLOCK_N1: b, BLOCK_M2: c, BLOCK_N2: d, ...launch }
      : { BLOCK_M: a, BLOCK_N: b, ...launch },
  };
}

function readGroup(file: string): Compile[] {
  const [names, ...lines] = readFileSync(join(COMPILES, file), 'utf8')
    .trim()
    .split(/\r?\n/)
    .map((line) => line.split(','));
  return lines.map((cells) => {
    const row = Object.fromEntries(names.map((name, index) => [name, cells[index]]));
    return {
      group: basename(file, '.csv'),
      kernel: kernelOf(row),
      triton: row.triton,
      bytes: optional(row.bytes),
      columns: optional(row.columns),
      registers: optional(row.registers),
    };
  });
}

function rowOf({ kernel: { call, target, tiles }, triton, bytes, columns, registers }: Compile) {
  const sides = isForward(tiles)
    ? [tiles.BLOCK_M, tiles.BLOCK_N]
    : [tiles.BLOCK_M1, tiles.BLOCK_N1, tiles.BLOCK_M2, tiles.BLOCK_N2];
  return {
    torch: call.torch,
    triton,
    target,
    dtype: call.tf32 ? 'tf32' : call.dtype,
    qk: call.qkDim,
    v: call.vDim,
    queries: call.queries,
    keys: call.keys,
    dynamic: call.isDynamic ? 1 : '',
    block: call.blockSize?.[0],
    captured: call.captured
      .map((each) => each.by[0] + each.bytes + (each.learned ? 'g' : ''))
      .join(' '),
    tiles: sides.join('x'),
    stages: tiles.num_stages,
    warps: tiles.num_warps,
    bytes,
    columns: columns || '',
    registers,
  };
}

export function saveGroup(group: string, compiles: Compile[]): void {
  const rows = compiles.map(rowOf);
  const lines = [Object.keys(rows[0]), ...rows.map(Object.values)];
  writeFileSync(join(COMPILES, `${group}.csv`), lines.map((cells) => `${cells.join()}\n`).join(''));
}

/** A compile under another Triton than the release's own says nothing certain about that release. */
export function hasOwnTriton({ kernel, triton }: Compile): boolean {
  return triton.startsWith(`${flexRelease(kernel.call.torch).triton}.`);
}

export function readCompiles(): Compile[] {
  return readdirSync(COMPILES).sort().flatMap(readGroup);
}
