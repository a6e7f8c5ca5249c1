import fc from 'fast-check';
import { expect, test } from 'vitest';
import { failedLoweringIn, overflowIn } from '../../extension/errors/compiler';
import { findGpu, GPUS, withLimits } from '../../extension/model/gpus';
import { alternativesFor } from '../../extension/model/tiles/advice';
import { flexFit } from '../../extension/model/tiles/fit';
import { planTiles, type TileQuestion } from '../../extension/model/tiles/plan';
import { FLEX_SERIES } from '../../extension/model/tiles/releases';
import { DIRECTIONS, TILE_DTYPES, type TileCall } from '../../extension/model/tiles/types';
import { formatOptions } from '../../extension/text/tiles/describe';

function ask(gpu: string, call: Partial<TileCall>, rest: Partial<TileQuestion> = {}): TileQuestion {
  const { qkDim = 128 } = call;
  const usual = { dtype: 'bf16', queries: 1024, keys: 1024, captured: [], options: {} } as const;
  return {
    kernel: 'flex',
    direction: 'backward',
    gpu: findGpu(gpu)!,
    ...rest,
    call: { ...usual, captured: [], qkDim, vDim: qkDim, blockSize: [128, 128], ...call },
  };
}

test('torch 2.6 discards tiles that fit, and only max-autotune or 2.7 cures that', () => {
  const question = ask('a100', { torch: '2.6.0' });
  const { refusal, fit } = planTiles(question);
  expect([refusal?.kind, fit?.fits, alternativesFor(question)]).toEqual(['discarded', true, []]);
  const small = { BLOCK_M1: 16, BLOCK_N1: 16, BLOCK_M2: 16, BLOCK_N2: 16 };
  const outcomes = [{ options: small }, { maxAutotune: true }, { torch: '2.7.0' }].map(
    (change) => planTiles(ask('a100', { torch: '2.6.0', ...change })).outcome,
  );
  expect(outcomes).toEqual(['refused', 'fits', 'fits']);
});

test('a kernel of exactly the limit fits, and a limit inside the range is borderline', () => {
  const within = (question: TileQuestion, sharedPerBlock: number) =>
    planTiles({ ...question, gpu: withLimits(question.gpu, 'mine', { sharedPerBlock }) }).outcome;
  const recorded = ask('rtx4090', { torch: '2.5.1' });
  expect([131_073, 131_074].map((limit) => within(recorded, limit))).toEqual(['overflows', 'fits']);
  const unseen = ask('a100', { torch: '2.10', captured: [{ by: 'pair', bytes: 8 }], qkDim: 32 });
  const { basis, low, high } = planTiles(unseen).fit!.footprint;
  expect([basis, ...[low - 1, low, high - 1, high].map((limit) => within(unseen, limit))]).toEqual([
    ...['model', 'overflows', 'borderline', 'borderline', 'fits'],
  ]);
});

test("the compiler's figure comes first, and a surprising one widens the range of other tiles", () => {
  const question = ask('a100', { torch: '2.10.0' });
  const { tiles, footprint } = planTiles(question).fit!;
  const figures = [{ target: 'sm_80', tiles, bytes: 2 * footprint.bytes, registers: 255 }];
  const { fit } = planTiles({ ...question, figures });
  expect([footprint.basis, fit?.footprint.basis]).toEqual(['recorded', 'compiler']);
  expect(fit?.occupancy.isUpperBound).toBe(false);
  const other = { ...tiles, num_stages: 1 };
  const [before, after] = [[], figures].map(
    (each) => flexFit(question.call, question.gpu, other, each).footprint,
  );
  expect([after.basis, after.high]).toEqual(['model', 2 * before.high]);
});

test('from 2.13 on, tiles that overflow are tried again with one stage', () => {
  const fallbackIn = (torch: string) =>
    planTiles(ask('rtx4090', { torch, qkDim: 256 }, { direction: 'forward' })).fallback;
  expect(fallbackIn('2.12.1')).toBeUndefined();
  expect(fallbackIn('2.13.0')).toMatchObject({ tiles: { num_stages: 1 }, fits: true });
});

test('advice, once pasted, makes that release pick those tiles, and both directions fit', () => {
  const questions = fc.record({
    gpu: fc.constantFrom(...GPUS),
    torch: fc.constantFrom(...FLEX_SERIES),
    dtype: fc.constantFrom(...TILE_DTYPES),
    qkDim: fc.constantFrom(64, 128, 192, 256),
    bytes: fc.constantFrom(0, 2, 4),
    direction: fc.constantFrom(...DIRECTIONS),
  });
  let advised = 0;
  const holds = fc.property(questions, ({ gpu, direction, bytes, ...call }) => {
    const question = ask(
      gpu.name,
      { ...call, captured: bytes ? [{ by: 'pair', bytes }] : [] },
      { direction },
    );
    for (const { options, tiles, alsoFixes } of alternativesFor(question, 2)) {
      const pasted = { ...question, call: { ...question.call, options } };
      expect(planTiles(pasted)).toMatchObject({ outcome: 'fits', tiles });
      if (alsoFixes) expect(planTiles({ ...pasted, direction: alsoFixes }).outcome).toBe('fits');
      advised++;
    }
  });
  fc.assert(holds, { seed: 6, numRuns: 60 });
  expect(advised).toBeGreaterThan(60);
});

test('options are written as Python', () => {
  expect(formatOptions({ BLOCK_M: 32, WRITE_DQ: false, BACKEND: 'TRITON' })).toBe(
    'kernel_options={"BLOCK_M": 32, "WRITE_DQ": False, "BACKEND": "TRITON"}',
  );
});

// In KiB, from the launch templates: forward on A100 and RTX 3090, backward on those and H100.
test.each([
  [32, 24, 24, 96, 96, 96],
  [64, 48, 48, 144, 72, 144],
  [80, 48, 48, 92, 92, 92],
  [128, 64, 48, 144, 80, 144],
  [192, 96, 96, 136, 96, 136],
  [256, 128, 96, 144, 96, 176],
])('FlashAttention-2 at head dim %i', (qkDim, ...expected) => {
  const kib = (gpu: string, direction: TileQuestion['direction']) =>
    planTiles(ask(gpu, { qkDim }, { kernel: 'flash-attn', direction })).fit!.footprint.bytes / 1024;
  expect([
    ...['a100', 'rtx3090'].map((gpu) => kib(gpu, 'forward')),
    ...['a100', 'rtx3090', 'h100'].map((gpu) => kib(gpu, 'backward')),
  ]).toEqual(expected);
});

test.each([
  ['t4', {}, 'refused'],
  ['a100', { dtype: 'f32' }, 'refused'],
  ['a100', { qkDim: 264 }, 'refused'],
  ['rtx3090', { qkDim: 256, dropout: true }, 'refused'],
  ['a100', { qkDim: 256, dropout: true }, 'fits'],
  ['mi300x', {}, 'unknown'],
] as const)('FlashAttention-2 on %s with %j: %s', (gpu, call, outcome) => {
  expect(planTiles(ask(gpu, call, { kernel: 'flash-attn' })).outcome).toBe(outcome);
});

test("both launchers' errors are read, and one about threads is not", () => {
  const messages = [
    'out of resource: shared memory, Required: 131074, Hardware limit: 101376. Reducing',
    'out of resource: triton_tem_fused_0 Required: 131074 Hardware limit:101376 Reducing',
    'out of resource: threads, Required: 2048, Hardware limit: 1024.',
  ];
  const overflow = { resource: 'shared memory', required: 131_074, limit: 101_376 };
  expect(messages.map(overflowIn)).toEqual([overflow, overflow, undefined]);
  expect(failedLoweringIn('NoValidChoicesError:\n  target: aten.mm.default')).toBeUndefined();
});

test('a figure compiled for an A100 holds for an L4, and not for an H100', () => {
  const { call } = ask('a100', { torch: '2.10.0' });
  const tiles = { BLOCK_M: 128, BLOCK_N: 64, num_stages: 3, num_warps: 8 };
  const figures = [{ target: 'sm_80', tiles, bytes: 131_072, registers: 255 }];
  const [l4, h100] = ['l4', 'h100'].map((name) => flexFit(call, findGpu(name)!, tiles, figures));
  expect([l4.fits, l4.footprint.basis, l4.footprint.registers]).toEqual([
    false,
    'compiler',
    undefined,
  ]);
  expect(h100.footprint.basis).toBe('model');
});

// Compiled by torch 2.10: table[bucket[i, j], h] for sm_80, and rel[h, i - j + n] for sm_89.
test.each([
  [
    'a100',
    [
      { by: 'pair', bytes: 8 },
      { by: 'pair', bytes: 4, isScattered: true },
    ],
    163_840,
  ],
  ['l4', [{ by: 'pair', bytes: 2, isScattered: true }], 114_688],
] as const)(
  "on %s, a scattered tensor's range holds the compiler's figure",
  (gpu, captured, bytes) => {
    const question = ask(
      gpu,
      { torch: '2.10.0', captured: [...captured] },
      { direction: 'forward' },
    );
    const { outcome, fit } = planTiles(question);
    const { low, high, basis } = fit!.footprint;
    expect([outcome, basis, low <= bytes && bytes <= high]).toEqual(['borderline', 'model', true]);
  },
);
