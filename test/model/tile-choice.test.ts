/** Holds the tile rules to what PyPI's builds answered. test/tiles/record-choices.ts asks again. */
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { chooseTiles } from '../../extension/model/tiles/choice';
import { defaultTiles } from '../../extension/model/tiles/main-kernel';
import { optionsFor } from '../../extension/model/tiles/pasting';
import { FLEX_SERIES, flexRelease } from '../../extension/model/tiles/releases';
import { settingOf } from '../../extension/model/tiles/setting';
import {
  backwardTiles,
  directionOf,
  forwardTiles,
  shorthandOf,
} from '../../extension/model/tiles/sides';
import {
  type Direction,
  DIRECTIONS,
  type TileCall,
  type TileDtype,
} from '../../extension/model/tiles/types';
import { DEFAULTS_GRID } from '../tiles/choice-questions';
import {
  askedCall,
  disagreementsWith,
  loadChoices,
  type RecordedDefaults,
  recordedFile,
} from '../tiles/choice-recording';
import { VERSIONS } from '../tiles/releases';

const callWith = (changes: Partial<TileCall>): TileCall => ({
  dtype: 'bf16',
  qkDim: 128,
  vDim: 128,
  queries: 1024,
  keys: 1024,
  captured: [],
  blockSize: [128, 128],
  options: {},
  ...changes,
});

function defaultsOf(changes: Partial<TileCall>, target: string): string {
  const setting = settingOf(callWith(changes), target);
  return DIRECTIONS.map((direction) => shorthandOf(defaultTiles(setting, direction))).join(',');
}

function refusalOf(changes: Partial<TileCall>, direction: Direction, target = 'sm_80') {
  const choice = chooseTiles(callWith(changes), target, direction);
  return 'refusal' in choice ? choice.refusal : undefined;
}

function acceptedOf(changes: Partial<TileCall>, direction: Direction, target = 'sm_80') {
  const choice = chooseTiles(callWith(changes), target, direction);
  if ('refusal' in choice) throw new Error(choice.refusal.rule);
  return choice;
}

describe('releases', () => {
  test('every series was asked', () => {
    expect(VERSIONS.map((version) => flexRelease(version).series)).toEqual(FLEX_SERIES);
  });

  test.each([
    ['2.6', '2.6', '3.2'],
    ['2.6.0+cu124', '2.6', '3.2'],
    ['2.10.0+rocm7.0', '2.10', '3.6'],
    ['2.16.1', '2.16', '3.9'],
    [undefined, '2.16', '3.9'],
  ])('%s is of series %s', (version, series, triton) => {
    expect(flexRelease(version)).toEqual({ series, triton });
  });

  test.each([
    ['2.17.0', '2.16', 'newer'],
    ['3.0.0', '2.16', 'newer'],
    ['2.4.1', '2.5', 'not checked'],
    ['2.6.0.dev20241203+cu124', '2.6', 'between releases'],
    ['main', '2.16', 'read'],
  ])('%s is judged by %s, with a doubt', (version, series, reason) => {
    expect(flexRelease(version)).toMatchObject({ series, caveat: expect.stringContaining(reason) });
  });
});

describe('defaults', () => {
  test('equal every row of default-configs.csv', () => {
    const rows = readFileSync(recordedFile('default-configs.csv'), 'utf8').trim().split(/\r?\n/);
    const wrong = rows.slice(1).filter((row) => {
      const [torch, target, dtype, dim, ...n] = row.split(',');
      const call = {
        torch,
        dtype: dtype.replace('fp', 'f') as TileDtype,
        qkDim: Number(dim),
        vDim: Number(dim),
      };
      const expected = `${n[0]}x${n[1]}/${n[2]}/${n[3]},${n.slice(4, 8).join('x')}/${n[8]}/${n[9]}`;
      return defaultsOf(call, target) !== expected;
    });
    expect(rows).toHaveLength(1471);
    expect(wrong).toEqual([]);
  });

  test("equal the answers of every release's selection functions", () => {
    const recorded: RecordedDefaults = JSON.parse(
      readFileSync(recordedFile('defaults.json'), 'utf8'),
    );
    const wrong = DEFAULTS_GRID.flatMap(({ target, ...call }) => {
      const key = [target, call.dtype, call.qkDim, call.vDim].join(' ');
      const changes = new Map(
        recorded[key].split(' ').map((each) => each.split('=') as [string, string]),
      );
      let expected: string | undefined;
      return VERSIONS.filter((torch) => {
        expected = changes.get(torch) ?? expected;
        return defaultsOf({ ...call, torch }, target) !== expected;
      }).map((torch) => `${torch} ${key}`);
    });
    expect(wrong).toEqual([]);
  });
});

const recording = loadChoices();

describe.each(VERSIONS)('the real lowering of %s', (version) => {
  const recorded = recording.filter(({ call }) => call.torch === version);

  test('agrees on the candidates, or that there are none', () => {
    expect(recorded.length).toBeGreaterThan(60);
    expect(recorded.flatMap(disagreementsWith)).toEqual([]);
  });

  test('took the options that we give to paste, in that direction alone', () => {
    const pastes = recorded.flatMap((each) => (each.pasted ? { ...each, ...each.pasted } : []));
    expect(pastes.length).toBeGreaterThanOrEqual(15);
    for (const each of pastes) {
      const { call, target, tiles, options } = each;
      expect(optionsFor(tiles, call, target)).toEqual(options);
      const direction = directionOf(tiles);
      expect(each[direction]).toBe(`main ${shorthandOf(tiles)}`);
      const other = direction === 'forward' ? 'backward' : 'forward';
      const [before, after] = [call, askedCall(each)].map((one) => chooseTiles(one, target, other));
      if ('candidates' in before) expect(after).toMatchObject({ candidates: before.candidates });
    }
  });
});

describe('refusals', () => {
  test("2.6 discards the A100's default backward, and only its cures help", () => {
    const torch = '2.6.0';
    const options = { BLOCK_M1: 16, BLOCK_N1: 16, BLOCK_M2: 16, BLOCK_N2: 16 };
    expect(refusalOf({ torch, options }, 'backward')).toEqual({
      kind: 'discarded',
      rule: expect.stringContaining('8 warps'),
      fix: expect.stringMatching(/max-autotune.*2\.7/),
    });
    for (const cured of [{ torch, maxAutotune: true }, { torch: '2.7.0' }, { torch: '2.5.1' }])
      expect(refusalOf(cured, 'backward')).toBeUndefined();
  });

  test('max-autotune is no cure where its tiles miss the block too', () => {
    const cureAt = (size: number) =>
      refusalOf({ torch: '2.8.0', blockSize: [size, size] }, 'backward')?.fix;
    expect(cureAt(32)).toMatch(/max-autotune.*multiple of 64/);
    expect(cureAt(16)).toMatch(/^Create the block mask .* multiple of 64/);
  });

  test.each<[Partial<TileCall>, Direction, string]>([
    [{ options: { BLOCK_M: 48 } }, 'forward', 'BLOCK_M=48 must be a power of two'],
    [{ options: { BLOCK_N: 8 } }, 'forward', 'BLOCK_N=8 is below 16'],
    [{ options: { BLOCK_N: 256 } }, 'forward', "must divide the block mask's size for keys, 128"],
    [{ options: { BLOCK_N1: 32 } }, 'backward', 'BLOCK_N1=32 must be a multiple of BLOCK_M1=64'],
    [{ options: { bwd_num_warps: 6 } }, 'backward', 'num_warps=6 must be a power of two'],
    [{ options: { num_warps: 64 } }, 'forward', '2048 threads'],
    [{ options: { BLOCK_M: '64' } }, 'forward', 'not a whole number'],
    [{ torch: '2.6', options: { num_stages: 2 } }, 'forward', 'TypeError'],
    [{ torch: '2.9', options: { BACKEND: 'TRITON' } }, 'forward', 'has no BACKEND'],
    [{ torch: '2.13', options: { BLOCK_N1: 256 } }, 'backward', 'does not check this'],
    [{ torch: '2.6', qkDim: 96, vDim: 96 }, 'forward', 'powers of two'],
    [{ vDim: 8 }, 'forward', 'at least 16'],
    [{ torch: '2.10', queries: 64, options: { BLOCK_M: 32 } }, 'forward', 'must hold 64 rows'],
  ])('%j names its rule', (changes, direction, rule) => {
    expect(refusalOf(changes, direction)).toMatchObject({
      kind: 'illegal',
      rule: expect.stringContaining(rule),
    });
  });

  test('a target that cannot be read is an error', () => {
    expect(() => chooseTiles(callWith({}), 'A100', 'forward')).toThrow('sm_86');
  });
});

describe('remarks', () => {
  test.each<[Partial<TileCall>, RegExp]>([
    [{ options: { block_m: 32 } }, /ignores block_m.*Did you mean BLOCK_M\?/],
    [{ options: { backward_num_stage: 1 } }, /Did you mean bwd_num_stages\?/],
    [{ options: { constructor: 1 } }, /not an option\.$/],
    [{ options: { fwd_BLOCK_M1: 32 } }, /side of the backward tile/],
    [{ torch: '2.6', options: { fwd_BLOCK_M: 32 } }, /prefixes are read from 2\.7/],
    [{ torch: '2.7', options: { USE_TMA: true } }, /read from 2\.8/],
    [{ options: { kpack: 2 } }, /NVIDIA/],
  ])('%j', (changes, remark) => {
    const choice = acceptedOf(changes, 'forward');
    expect(choice.remarks).toEqual([expect.stringMatching(remark)]);
    expect(choice.candidates).toEqual(
      acceptedOf({ ...changes, options: {} }, 'forward').candidates,
    );
  });

  test('options that work get none', () => {
    const options = { BLOCK_M: 64, bwd_num_stages: 1, PRESCALE_QK: true };
    for (const direction of DIRECTIONS)
      expect(acceptedOf({ options }, direction).remarks).toEqual([]);
  });

  test('a backend other than Triton is flagged', () => {
    expect(acceptedOf({ options: { BACKEND: 'FLASH' } }, 'forward').otherBackend).toBe('FLASH');
  });
});

test("the default is the first of max-autotune's candidates", () => {
  for (const direction of DIRECTIONS) {
    const [only] = acceptedOf({}, direction, 'sm_90').candidates;
    expect(acceptedOf({ maxAutotune: true }, direction, 'sm_90').candidates[0]).toEqual(only);
  }
});

describe('options to paste', () => {
  const tiles = forwardTiles(64, 32, 3, 8);

  test("keep the user's others, and replace a prefixed side", () => {
    const options = { PRESCALE_QK: true, num_stages: 1, fwd_BLOCK_M: 128 };
    expect(optionsFor(tiles, callWith({ options }), 'sm_80')).toEqual({
      ...options,
      fwd_BLOCK_M: 64,
      BLOCK_N: 32,
      fwd_num_stages: 3,
      fwd_num_warps: 8,
    });
  });

  test('hold only sides before 2.7, which keeps its own stages and warps', () => {
    const call = callWith({ torch: '2.6.0', options: { num_warps: 4 } });
    expect(optionsFor(tiles, call, 'sm_80')).toEqual({ BLOCK_M: 64, BLOCK_N: 32 });
    expect(optionsFor({ ...tiles, num_stages: 1 }, call, 'sm_80')).toBeUndefined();
    expect(optionsFor(backwardTiles(16, 16, 3, 8), call, 'sm_80')).toBeUndefined();
  });

  test('move a short query to the main kernel', () => {
    const at = (torch: string) => optionsFor(tiles, callWith({ torch, queries: 8 }), 'sm_80');
    expect(at('2.9.1')).toMatchObject({ FORCE_USE_FLEX_ATTENTION: true });
    expect(at('2.10.0')).toMatchObject({ BACKEND: 'TRITON' });
  });
});
