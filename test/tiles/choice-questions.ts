/** Seeded flex_attention calls, legal and not, to put to a release. */
import { optionsFor } from '../../extension/model/tiles/pasting';
import { backwardTiles, forwardTiles, SIDES } from '../../extension/model/tiles/sides';
import {
  type KernelOptions,
  TILE_DTYPES,
  type TileCall,
  type Tiles,
} from '../../extension/model/tiles/types';
import { seededRandom } from '../support/heads';

export interface Question {
  call: TileCall;
  target: string;
  /** The release is asked with the `options` that optionsFor gave for `tiles`, not the call's. */
  pasted?: { tiles: Tiles; options: KernelOptions };
}

const NVIDIA = [70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121].map((each) => `sm_${each}`);
const AMD = ['gfx90a', 'gfx942', 'gfx950'];
const COMMON = [80, 80, 86, 86, 89, 90, 90, 90, 100, 120, 121, 70, 75].map((each) => `sm_${each}`);

/** Every target and dtype, at head dimensions on both sides of each threshold. */
export const DEFAULTS_GRID = [...NVIDIA, ...AMD].flatMap((target) =>
  TILE_DTYPES.flatMap((dtype) =>
    [
      ...[16, 48, 64, 80, 128, 160, 192, 224, 256, 320].map((dim) => ({ qkDim: dim, vDim: dim })),
      { qkDim: 128, vDim: 512 },
    ].map((dims) => ({ target, dtype, ...dims, queries: 1024, keys: 1024 })),
  ),
);

type Pick = <T>(choices: readonly T[]) => T;
type Twist = (pick: Pick) => Partial<TileCall> & { target?: string };

const ALL_SIDES = [...SIDES.forward, ...SIDES.backward];
const PREFIXES = ['', '', 'fwd_', 'bwd_'];

const blocks = (pick: Pick, sizes: number[]): [number, number] => [pick(sizes), pick(sizes)];

function someSides(pick: Pick, rows: number[]): KernelOptions {
  const sides = ALL_SIDES.filter(() => pick([true, true, false]));
  return Object.fromEntries(sides.map((side) => [pick(['', '', ...PREFIXES]) + side, pick(rows)]));
}

const evenSides = (rows: number): KernelOptions =>
  Object.fromEntries(ALL_SIDES.map((side) => [side, rows]));

const short: Twist = (pick) => ({
  queries: pick([1, 8, 20, 64, 100, 127]),
  groupSize: pick([1, 1, 2, 4]),
});

/** Each aims at one rule or a few. They are taken in turn, so every release meets them all. */
const TWISTS: Twist[] = [
  () => ({}),
  () => ({ qkDim: 128, vDim: 128, dtype: 'f16', options: evenSides(32) }),
  (pick) => ({ qkDim: pick([24, 96, 192, 320, 512]), vDim: pick([48, 128, 320]) }),
  (pick) => ({ qkDim: pick([8, 16, 32]), vDim: pick([8, 16, 64]) }),
  (pick) => ({ dtype: 'bf16', target: pick(['sm_70', 'sm_75']) }),
  (pick) => ({ target: pick(['sm_87', 'sm_100', 'sm_103', 'sm_110', 'sm_121', 'gfx950']) }),
  (pick) => ({ captured: [{ by: pick(['pair', 'key']), bytes: 4, learned: true }] }),
  () => ({ maxAutotune: true }),
  (pick) => ({ maxAutotune: true, target: pick(AMD) }),
  (pick) => ({ maxAutotune: true, blockSize: blocks(pick, [32, 64, 128]) }),
  (pick) => ({ maxAutotune: true, options: { [pick(SIDES.backward)]: pick([32, 64]) } }),
  (pick) => ({ blockSize: blocks(pick, [16, 32, 64, 128]) }),
  (pick) => ({ blockSize: blocks(pick, [48, 96, 192, 384]), options: evenSides(pick([16, 64])) }),
  (pick) => ({ blockSize: blocks(pick, [32, 64]), options: evenSides(32) }),
  (pick) => ({ options: someSides(pick, [16, 32, 64, 128]) }),
  (pick) => ({
    blockSize: [128, 128],
    options: someSides(pick, [64, 64, 256]),
    qkDim: 32,
    vDim: 32,
  }),
  (pick) => ({ options: { [pick(SIDES.forward)]: 8, [pick(SIDES.backward)]: pick([4, 8]) } }),
  (pick) => ({
    options: evenSides(8),
    target: pick([...AMD, 'sm_80']),
    dtype: pick(['f16', 'f32']),
  }),
  (pick) => ({ options: { [pick(ALL_SIDES)]: pick([0, 48, 96, '64', 32.5]) } }),
  (pick) => ({
    options: { num_stages: pick([1, 2, 4]), [`${pick(PREFIXES)}num_warps`]: pick([1, 2, 8]) },
  }),
  (pick) => ({ options: { [`${pick(PREFIXES)}num_warps`]: pick([0, 3, 6, 32, 64]) } }),
  (pick) => ({ options: { num_stages: pick([0, 0, -1]) }, target: pick([...AMD, 'sm_86']) }),
  (pick) => ({
    options: {
      [pick(['block_m', 'BLOCK_SIZE_M', 'numStages', 'fwd_BLOCK_M1'])]: 32,
      [pick(['PRESCALE_QK', 'ROWS_GUARANTEED_SAFE', 'USE_TMA', 'WRITE_DQ'])]: true,
    },
  }),
  (pick) => ({
    options: pick<KernelOptions>([
      { FLOAT32_PRECISION: 'ieee' },
      { FLOAT32_PRECISION: "'ieee'" },
      { 'BLOCK-M': 32 },
      { OUTPUT_LOGSUMEXP: true },
      { OUTPUT_MAX: false },
      { NUM_XCCS: -1 },
    ]),
  }),
  (pick) => ({
    queries: pick([16, 1024]),
    options: {
      BACKEND: pick(['AUTO', 'TRITON', 'TRITON_DECODE', 'triton']),
      ...pick<KernelOptions>([{}, {}, {}, { FORCE_USE_FLEX_ATTENTION: true }]),
    },
  }),
  short,
  (pick) => ({ ...short(pick), groupSize: pick([3, 8]), blockSize: [128, 128] }),
  (pick) => ({ ...short(pick), blockSize: blocks(pick, [16, 32, 64, 96]) }),
  (pick) => ({ ...short(pick), options: { [`${pick(['', 'fwd_'])}BLOCK_M`]: pick([16, 64]) } }),
  (pick) => ({ ...short(pick), options: { [`${pick(PREFIXES)}FORCE_USE_FLEX_ATTENTION`]: true } }),
  // From 2.11 to 2.13 a small block would shrink the tuned tiles for the rest of the process.
  (pick) => ({ ...short(pick), maxAutotune: true, blockSize: pick([undefined, [128, 128]]) }),
  (pick) => ({
    queries: pick([20, 64, 1000]),
    isDynamic: true,
    isFullyDynamic: pick([true, false]),
  }),
];

function plainCall(pick: Pick, torch: string): Question {
  const target = pick([...COMMON, 'gfx90a', 'gfx942', 'gfx942']);
  const qkDim = pick([32, 64, 64, 64, 128, 128, 256]);
  const call: TileCall = {
    torch,
    dtype: pick(/^sm_7/.test(target) ? ['f16', 'f32'] : ['bf16', 'bf16', 'f16', 'f16', 'f32']),
    qkDim,
    vDim: qkDim,
    queries: pick([128, 1000, 1024]),
    keys: pick([1000, 1024]),
    captured: pick([[], [], [], [{ by: 'pair', bytes: 2 }]]),
    blockSize: pick([undefined, [128, 128], [128, 128], [256, 128]]),
    options: {},
  };
  return { call, target };
}

function twisted(pick: Pick, torch: string, twist: Twist): Question {
  const plain = plainCall(pick, torch);
  const { target = plain.target, ...changes } = twist(pick);
  return { call: { ...plain.call, ...changes }, target };
}

/** Random tiles on a random call, until optionsFor has options for them. */
function pastedQuestion(pick: Pick, torch: string): Question {
  const rows = [16, 32, 64, 128];
  for (;;) {
    const { call, target } = twisted(pick, torch, pick(TWISTS));
    const launch = [pick([1, 2, 3, 4]), pick([2, 4, 8])] as const;
    const tiles = pick([
      forwardTiles(pick(rows), pick(rows), ...launch),
      { ...backwardTiles(pick(rows), pick(rows), ...launch), BLOCK_M2: pick(rows) },
    ]);
    const options = optionsFor(tiles, call, target);
    if (options) return { call, target, pasted: { tiles, options } };
  }
}

export function generateQuestions(seed: number, torch: string): Question[] {
  const random = seededRandom(seed * 100 + Number(torch.split('.')[1]));
  const pick: Pick = (choices) => choices[Math.floor(random() * choices.length)];
  return [
    ...TWISTS.map((twist) => twisted(pick, torch, twist)),
    ...Array.from({ length: 10 }, () => pastedQuestion(pick, torch)),
  ];
}
