/** Which kernels get compiled: each release's defaults for common calls, and seeded samples. */
import {
  type Captured,
  type Direction,
  DIRECTIONS,
  type TileCall,
  type Tiles,
} from '../../extension/model/tiles/types';
import { seededRandom } from '../support/heads';
import { VERSIONS } from './releases';

/** A line for compile.py. */
export interface Order extends TileCall {
  target: string;
  captured: (Captured & { role?: 'mask' | 'score' })[];
  batch?: number;
  kvHeads?: number;
  kernels: { direction: Direction; tiles?: Tiles; isFull?: boolean }[];
}

const minorOf = (torch: string) => Number(torch.split('.')[1]);

export function defaultOrders(torch: string): Order[] {
  const isNewest = torch === VERSIONS.at(-1);
  const targets = ['sm_80', 'sm_86', 'sm_90', ...(isNewest ? ['sm_100', 'sm_120'] : [])];
  return targets.flatMap((target) =>
    [64, 128, 256].flatMap((dim) =>
      [false, true].map((isMasked) => ({
        torch,
        target,
        dtype: 'bf16',
        qkDim: dim,
        vDim: dim,
        queries: 4096,
        keys: 4096,
        captured: [],
        blockSize: isMasked ? [128, 128] : undefined,
        options: {},
        kernels: DIRECTIONS.map((direction) => ({
          direction,
          isFull: isNewest && isMasked && dim < 256,
        })),
      })),
    ),
  );
}

const ids = (bytes: number): Order['captured'] => [
  { by: 'query', bytes, role: 'mask' },
  { by: 'key', bytes, role: 'mask' },
];

export function sampledOrders(torch: string, seed: number, calls: number, each: number): Order[] {
  const minor = minorOf(torch);
  const random = seededRandom(seed * 100 + minor);
  // Neighbouring seeds begin alike.
  for (let skipped = 0; skipped < 8; skipped++) random();
  const pick = <T>(...choices: T[]): T => choices[Math.floor(random() * choices.length)];

  function drawCaptured(element: number): Order['captured'] {
    const bias: Captured = { by: 'pair', bytes: pick(element, element, 4) };
    return pick<Order['captured']>(
      ...Array.from({ length: 7 }, () => []),
      [bias],
      [bias],
      [{ ...bias, learned: minor > 5 }],
      [{ by: 'pair', bytes: 1 }],
      ids(pick(4, 8)),
      ids(pick(4, 8)),
      [{ by: pick('key', 'key', 'query'), bytes: pick(1, 2, 4) }],
      [bias, ...pick(ids(4), [{ by: 'pair', bytes: 1 }])],
    );
  }

  function drawTiles(direction: Direction, isAmd: boolean): Tiles {
    const side = () => pick(16, 32, 64, 64, 128);
    const launch = {
      num_stages: isAmd ? pick(1, 1, 2, 2, 3) : pick(1, 2, 2, 3, 3, 4, 5),
      num_warps: pick(2, 4, 4, 4, 8, 8),
    };
    if (direction === 'forward')
      return { BLOCK_M: pick(side(), side(), 128), BLOCK_N: side(), ...launch };
    const phase = () => [side(), side()].sort((a, b) => a - b);
    const first = phase();
    const [[BLOCK_M1, BLOCK_N1], [BLOCK_N2, BLOCK_M2]] = [first, pick(first, first, phase())];
    return { BLOCK_M1, BLOCK_N1, BLOCK_M2, BLOCK_N2, ...launch };
  }

  return Array.from({ length: calls }, () => {
    const blackwell = ['sm_100', 'sm_100', pick('sm_120', 'sm_121')];
    const target = pick(
      ...['sm_80', 'sm_80', 'sm_86', 'sm_89', 'sm_90', 'sm_90', 'sm_90'],
      ...[pick('sm_70', 'sm_75', 'sm_75'), pick('gfx90a', 'gfx942'), 'gfx942'],
      ...(minor < 7 ? [] : blackwell),
    );
    const drawn = pick('bf16', 'bf16', 'bf16', 'bf16', 'f16', pick('f32', 'bf16'), 'f32' as const);
    const dtype = drawn === 'bf16' && target < 'sm_80' && /^sm_7/.test(target) ? 'f16' : drawn;
    const uneven = minor < 7 ? [128, 64] : pick([192, 128], [96, 96], [80, 80], [128, 64]);
    const [qkDim, vDim] = pick(
      [32, 32],
      [64, 64],
      [64, 64],
      [128, 128],
      [128, 128],
      [256, 256],
      uneven,
    );
    const length = pick(1024, 2048, 4096, 4096, 8192, pick(1000, 1001, 1040));
    const captured = drawCaptured(dtype === 'f32' ? 4 : 2);
    const needsMask = captured.some(({ bytes, role }) => bytes === 1 || role === 'mask');
    return {
      torch,
      target,
      dtype,
      tf32: dtype === 'f32' && random() < 0.4,
      qkDim,
      vDim,
      queries: length,
      keys: length,
      isDynamic: random() < 0.12,
      captured,
      blockSize: needsMask || random() < 0.6 ? [128, 128] : undefined,
      // Otherwise torch 2.6 may discard its default and leave no text to edit.
      maxAutotune: minor === 6,
      batch: pick(1, 2, 2),
      kvHeads: pick(8, 8, 2),
      options: {},
      kernels: Array.from({ length: each }, (_, index) => {
        const direction = DIRECTIONS[index % 2];
        return { direction, tiles: drawTiles(direction, target.startsWith('gfx')) };
      }),
    } as Order;
  });
}

/** What a sample rarely draws: TF32 on the newest tensor cores, and sizes at the edge of reason. */
export function cornerOrders(torch: string): Order[] {
  if (!['2.7.1', '2.8.0', '2.10.0', '2.16.0'].includes(torch)) return [];
  const drawn = sampledOrders(torch, 99, 8, 6).filter(({ target }) => target.startsWith('sm'));
  const edges: Partial<Order>[] = [
    { target: 'sm_90', dtype: 'f32', tf32: true },
    { target: 'sm_100', dtype: 'f32', tf32: true },
    { target: 'sm_90', qkDim: 512, vDim: 512 },
    { target: 'sm_80', qkDim: 16, vDim: 16 },
  ];
  return edges.map((edge, index) => {
    const warps = edge.tf32 ? [4, 8] : [1, 4, 16];
    const kernels = drawn[index].kernels.map(({ direction, tiles }, turn) => ({
      direction,
      tiles: { ...tiles!, num_warps: warps[Math.floor(turn / 2) % warps.length] },
    }));
    return { ...drawn[index], ...edge, kernels };
  });
}

/** Lengths that are aligned but no multiple of 128, where releases differ on pipelining a bias. */
export function raggedOrders(torch: string): Order[] {
  if (minorOf(torch) < 8) return [];
  const [order] = defaultOrders(torch).filter(({ qkDim, blockSize }) => qkDim === 128 && blockSize);
  const kernels = DIRECTIONS.map((direction) => ({ direction }));
  return [1000, 1040].map((length) => ({
    ...order,
    queries: length,
    keys: length,
    captured: [{ by: 'pair', bytes: 2 }],
    kernels,
  }));
}

/** The reports that the model must meet, and the default that torch 2.6 discards. */
export function reportedOrders(torch: string): Order[] {
  if (minorOf(torch) > 6) return [];
  const tiles = {
    BLOCK_M1: 64,
    BLOCK_N1: 128,
    BLOCK_M2: 128,
    BLOCK_N2: 64,
    num_stages: 3,
    num_warps: 8,
  };
  return defaultOrders(torch)
    .filter(({ target, qkDim }) => target === 'sm_80' && qkDim === 128)
    .flatMap((order) => [order, { ...order, isDynamic: true }])
    .map((order) => ({
      ...order,
      maxAutotune: minorOf(torch) === 6,
      kernels: [{ direction: 'backward', tiles }],
    }));
}

/** The survey covers 2.10, and each of the others ships the Triton of a release that is sampled. */
const UNSAMPLED = ['2.10.0', '2.11.0', '2.13.0', '2.15.0'];

/** By the name of the group's file. After a change to the model, `held-out` needs a new seed. */
export const PLANS: Record<string, (torch: string) => Order[]> = {
  defaults: (torch) => [...defaultOrders(torch), ...reportedOrders(torch)],
  fitting: (torch) => [
    ...(UNSAMPLED.includes(torch) ? [] : sampledOrders(torch, 1, 24, 8)),
    ...cornerOrders(torch),
    ...(torch === '2.15.0' ? [] : raggedOrders(torch)),
  ],
  // Once held out, until the model learned from them.
  'earlier-trials': (torch) =>
    (minorOf(torch) < 7 ? [2, 3] : [2]).flatMap((seed) => sampledOrders(torch, seed, 9, 4)),
  'held-out': (torch) => sampledOrders(torch, minorOf(torch) < 7 ? 4 : 3, 9, 4),
};
