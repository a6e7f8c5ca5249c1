/** The shared-memory estimate against real compiles. It needs neither torch nor Triton. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { groupBy } from '../../extension/model/group-by';
import { buffersFor, footprintOf, modelledFootprint } from '../../extension/model/tiles/estimate';
import { allocatedBytes } from '../../extension/model/tiles/formula/allocator';
import { ALIKE_TARGETS } from '../../extension/model/tiles/recorded';
import { isKnownToCrash } from '../../extension/model/tiles/recorded-crashes';
import { recordedKey } from '../../extension/model/tiles/recorded-key';
import { FLEX_SERIES } from '../../extension/model/tiles/releases';
import type {
  FlexKernel,
  Footprint,
  SharedBuffer,
  TileCall,
  Tiles,
} from '../../extension/model/tiles/types';
import { ROOT } from '../support/files';
import { crossValidatedTrials, publishedRows, scoreOf, unseenTrials } from '../tiles/accuracy';
import { readCompiles } from '../tiles/compiles';
import { isScorable, missOf, tableOf } from '../tiles/misses';
import { indexOf } from '../tiles/recorded-index';
import MISSES from '../../extension/model/tiles/range-misses.json';
import RECORDED from '../../extension/model/tiles/recorded.json';

const COMPILES = readCompiles();
const MEASURED = COMPILES.filter(isScorable);

const forward = (
  BLOCK_M: number,
  BLOCK_N: number,
  num_stages: number,
  num_warps: number,
): Tiles => ({ BLOCK_M, BLOCK_N, num_stages, num_warps });

const backward = (
  streamed: number,
  held: number,
  num_stages: number,
  num_warps: number,
): Tiles => ({
  BLOCK_M1: streamed,
  BLOCK_N1: held,
  BLOCK_M2: held,
  BLOCK_N2: streamed,
  num_stages,
  num_warps,
});

function kernelOf(target: string, tiles: Tiles, call: Partial<TileCall> = {}): FlexKernel {
  const usual = { qkDim: 128, vDim: 128, queries: 2048, keys: 2048, captured: [], options: {} };
  return { target, tiles, call: { dtype: 'bf16', ...usual, ...call } };
}

const totalOf = (buffers: SharedBuffer[]) => buffers.reduce((sum, { bytes }) => sum + bytes, 0);
const widthOf = ({ low, high, bytes }: Footprint) => (high - low) / bytes;

describe('the model', () => {
  test('is within 5% on 95% of the held-out kernels, and calls none of their overflows a fit', () => {
    const score = scoreOf(unseenTrials(COMPILES, 'held-out'));
    expect(score.kernels).toBeGreaterThanOrEqual(300);
    expect(score.close).toBeGreaterThanOrEqual(0.95);
    expect(score.falseFits).toBe(0);
  });

  test('ships ranges that hold every compile', () => {
    const trials = MEASURED.map((compile) => ({
      compile,
      footprint: modelledFootprint(compile.kernel),
    }));
    expect(scoreOf(trials)).toMatchObject({ inRange: 1, falseFits: 0, falseOverflows: 0 });
  });

  test.each([5, 10])(
    'gives no false fit when its ranges are cross-validated in %i folds',
    (folds) => {
      const score = scoreOf(crossValidatedTrials(COMPILES, folds));
      expect(score.falseFits).toBe(0);
      // Ranges that said nothing would pass the line above.
      expect(score.borderline).toBeLessThan(0.1);
    },
  );

  test('has the figures that its manual page publishes', () => {
    const page = readFileSync(join(ROOT, 'docs', 'reference', 'tiles.md'), 'utf8');
    const rows = page.split('\n').map((line) =>
      line
        .split('|')
        .slice(1, -1)
        .map((cell) => cell.trim()),
    );
    for (const row of publishedRows(COMPILES))
      expect(rows.find(([name]) => name === row[0])).toEqual(row);
  });

  test('brackets the tensor memory of every compile, and expects none elsewhere', () => {
    const missed = MEASURED.filter(({ kernel, columns = 0 }) => {
      const { low, high } = modelledFootprint(kernel).tensorMemory ?? { low: 0, high: 0 };
      return columns < low || columns > high;
    });
    expect(missed).toEqual([]);
  });

  test('knows every crash that was met, and suspects few kernels that compile', () => {
    const crashed = COMPILES.filter(({ bytes }) => bytes === undefined);
    expect(crashed.length).toBeGreaterThan(0);
    expect(crashed.filter(({ kernel }) => !isKnownToCrash(kernel))).toEqual([]);
    expect(MEASURED.filter(({ kernel }) => isKnownToCrash(kernel))).toEqual([]);
    // This option hides the record, which would clear them all.
    const suspected = MEASURED.filter(({ kernel }) =>
      isKnownToCrash({ ...kernel, call: { ...kernel.call, options: { WRITE_DQ: true } } }),
    );
    expect(suspected.length).toBeLessThan(crashed.length / 4);
  });

  test.each<[string, string, Tiles, Partial<TileCall>]>([
    ['gfx1100', 'gfx1100', forward(64, 64, 1, 4), {}],
    ['sm_103', 'sm_103', forward(128, 64, 3, 8), {}],
    ['may ship another', 'sm_80', forward(128, 64, 3, 8), { torch: '3.1.0' }],
    ['USE_TMA', 'sm_90', forward(128, 64, 3, 8), { options: { fwd_USE_TMA: true } }],
    ['head dims', 'sm_80', forward(32, 32, 2, 4), { qkDim: 1024, vDim: 1024 }],
    ['tile side', 'sm_80', forward(256, 64, 3, 8), {}],
    ['num_stages=7', 'sm_80', forward(128, 64, 7, 8), {}],
  ])('widens its range and says why: %s', (words, target, tiles, call) => {
    const footprint = footprintOf(kernelOf(target, tiles, call));
    expect(footprint.basis).toBe('model');
    expect(footprint.caveats.join(' ')).toContain(words);
    expect(widthOf(footprint)).toBeGreaterThan(0.2);
  });

  test('is sure of a plain kernel that has 3 KiB to spare', () => {
    const { bytes, high, caveats } = modelledFootprint(kernelOf('sm_86', forward(128, 64, 3, 8)));
    expect({ bytes, caveats }).toEqual({ bytes: 98_304, caveats: [] });
    expect(high).toBeLessThanOrEqual(101_376);
  });
});

describe('a recorded compile', () => {
  test('gives the reported overflow of an RTX 4090, and a fit on an A100 under torch 2.6', () => {
    const tiles = backward(64, 128, 3, 8);
    const reported = footprintOf(kernelOf('sm_89', tiles, { torch: '2.5.1+cu124' }));
    expect(reported).toMatchObject({
      basis: 'recorded',
      bytes: 131_074,
      low: 131_074,
      high: 131_074,
    });
    const discarded = footprintOf(kernelOf('sm_80', tiles, { torch: '2.6.0' }));
    expect(discarded.basis).toBe('recorded');
    expect(discarded.high).toBeLessThanOrEqual(166_912);
  });

  test.each(FLEX_SERIES)("exists for torch %s's usual forward tiles on an A100", (torch) => {
    const call = { torch, qkDim: 64, vDim: 64, blockSize: [128, 128] as [number, number] };
    expect(footprintOf(kernelOf('sm_80', forward(128, 64, 3, 4), call)).basis).toBe('recorded');
  });

  test('is found again with its own figure, whenever it is found', () => {
    const found = MEASURED.map(({ kernel, bytes }) => ({
      kernel,
      bytes,
      footprint: footprintOf(kernel),
    })).filter(({ footprint }) => footprint.basis === 'recorded');
    expect(found.length / MEASURED.length).toBeGreaterThan(0.99);
    expect(found.filter(({ bytes, footprint }) => footprint.bytes !== bytes)).toEqual([]);
  });

  test.each<Partial<TileCall>>([
    { torch: '2.17.0' },
    { torch: '2.16.0a0+git1234567' },
    { dtype: 'f32' },
    { vDim: 120 },
    { keys: 2050 },
    { isDynamic: true },
    { blockSize: [256, 256] },
    { captured: [{ by: 'query', bytes: 8 }] },
    { options: { PRESCALE_QK: true } },
  ])('does not stand for a call that differs by %j', (change) => {
    const tiles = forward(128, 64, 3, 8);
    expect(footprintOf(kernelOf('sm_80', tiles)).basis).toBe('recorded');
    expect(footprintOf(kernelOf('sm_80', tiles, change)).basis).toBe('model');
  });

  test('is lent only among targets that always agreed, and without its registers', () => {
    const alike = MEASURED.filter(({ kernel }) => ALIKE_TARGETS.includes(kernel.target));
    const shared = [
      ...groupBy(alike, ({ kernel }) =>
        JSON.stringify(recordedKey({ ...kernel, target: '' })),
      ).values(),
    ].filter((same) => new Set(same.map(({ kernel }) => kernel.target)).size > 1);
    expect(shared.length).toBeGreaterThan(50);
    expect(shared.filter((same) => same.some(({ bytes }) => bytes !== same[0].bytes))).toEqual([]);

    const on = (target: string) =>
      footprintOf(kernelOf(target, forward(128, 64, 3, 8), { blockSize: [128, 128] }));
    expect(on('sm_80').registers).toBeGreaterThan(0);
    expect(on('sm_89')).toMatchObject({ basis: 'recorded', registers: undefined });
  });

  test('ships as the compiles have it, and so do the ranges', () => {
    expect(RECORDED).toEqual(indexOf(COMPILES));
    expect(MISSES).toEqual(tableOf(MEASURED.map(missOf)));
  });
});

describe('the buffers', () => {
  const names = (buffers: SharedBuffer[]) =>
    buffers.map(({ name, stage }) => `${name}${stage ?? ''}`).join(' ');

  test('add up to the figure for every compile, and none is empty', () => {
    const wrong = MEASURED.flatMap(({ kernel }) => [
      footprintOf(kernel),
      modelledFootprint(kernel),
    ]).filter(
      ({ buffers, bytes }) => totalOf(buffers) !== bytes || buffers.some((each) => each.bytes <= 0),
    );
    expect(wrong).toEqual([]);
  });

  test("are those in the compiler's IR", () => {
    const bias: Partial<TileCall> = { captured: [{ by: 'pair', bytes: 2 }] };
    const of = (...kernel: Parameters<typeof kernelOf>) =>
      names(footprintOf(kernelOf(...kernel)).buffers);
    expect(of('sm_80', forward(128, 64, 3, 8), bias)).toBe('Q K1 K2 bias1 bias2 V1 V2');
    expect(of('sm_90', forward(128, 64, 2, 4))).toBe('Q K1 K2 V1 V2');
    expect(of('sm_80', backward(64, 64, 2, 4), { torch: '2.10.0' })).toBe(
      'K V rows1 dO1 Q scratch',
    );
  });

  test.each([0, 1000, 70_000, 98_304, 200_000])("add up to a compiler's figure of %i", (bytes) => {
    const buffers = buffersFor(kernelOf('sm_80', forward(128, 64, 3, 8)), bytes);
    expect(totalOf(buffers)).toBe(bytes);
    expect(buffers.filter((each) => each.bytes <= 0)).toEqual([]);
  });
});

describe('the allocator', () => {
  const buffer = (bytes: number, start: number, end: number, alignment = 1) => ({
    bytes,
    start,
    end,
    alignment,
  });

  test('reuses the room of a buffer that has ended, and pads to an alignment', () => {
    expect(allocatedBytes([buffer(100, 0, 2), buffer(60, 2, 4), buffer(30, 2, 4)])).toBe(100);
    expect(allocatedBytes([buffer(100, 0, 2), buffer(8, 1, 2, 128)])).toBe(136);
  });
});
