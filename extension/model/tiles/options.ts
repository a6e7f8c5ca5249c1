/** How each release reads `kernel_options`: which apply, which it ignores and which it fails on. */
import { listed } from '../format';
import { illegal } from './legality';
import type { Setting } from './setting';
import { LAUNCH, SIDES } from './sides';
import { type Direction, DIRECTIONS, type KernelOptions, type Refusal } from './types';

export const PREFIXES: Record<Direction, string> = { forward: 'fwd_', backward: 'bwd_' };

/** Each option with the first series that reads it. */
const FIRST_READ = new Map([
  ...[...SIDES.forward, ...SIDES.backward].map((side) => [side, '2.5'] as const),
  ...Object.entries({
    PRESCALE_QK: '2.5',
    ROWS_GUARANTEED_SAFE: '2.5',
    FORCE_USE_FLEX_ATTENTION: '2.5',
    FLOAT32_PRECISION: '2.5',
    SPLIT_KV: '2.5',
    matrix_instr_nonkdim: '2.5',
    BLOCKS_ARE_CONTIGUOUS: '2.6',
    num_stages: '2.7',
    num_warps: '2.7',
    WRITE_DQ: '2.7',
    kpack: '2.7',
    waves_per_eu: '2.7',
    USE_TMA: '2.8',
    num_consumer_groups: '2.8',
    num_buffers_warp_spec: '2.8',
    BACKEND: '2.10',
    NUM_XCCS: '2.16',
    FLYDSL_DQ_ACCUM_FP32: '2.16',
  }),
]);

/** Inductor works these out from the call, but lets an option overwrite them. */
const DERIVED =
  /^(SPARSE_(Q|KV)_BLOCK_SIZE|(QK|V)_HEAD_DIM(_ROUNDED)?|SAFE_(HEAD_DIM|[MN]_BOUNDARY)|IS_DIVISIBLE|HAS_FULL_BLOCKS|GQA_SHARED_HEADS|SM_SCALE)$/;
const AMD_ONLY = ['kpack', 'matrix_instr_nonkdim', 'waves_per_eu'];
/** The kernel is chosen before prefixes are removed. */
const UNPREFIXED_ONLY = ['FORCE_USE_FLEX_ATTENTION', 'BACKEND'];
/** Values are pasted into the kernel's source, so a string must mean something there. */
const LITERAL = /^('[^']*'|"[^"]*"|-?\d+(\.\d*)?|True|False|None|triton|tl\.\w+)$/;

const prefixOf = (name: string): Direction | undefined =>
  DIRECTIONS.find((direction) => name.startsWith(PREFIXES[direction]));

const bareName = (name: string): string => (prefixOf(name) ? name.slice(4) : name);

/** The options that reach one direction's kernel. A prefixed one wins over a plain one. */
export function optionsInEffect({ call, since }: Setting, direction: Direction): KernelOptions {
  if (!since('2.7')) return call.options;
  const entries = Object.entries(call.options);
  return Object.fromEntries([
    ...entries.filter(([name]) => !prefixOf(name)),
    ...entries
      .filter(([name]) => prefixOf(name) === direction)
      .map(([name, value]) => [bareName(name), value] as const),
  ]);
}

/** A string of digits works as a side that Python only pastes into the kernel, and never divides by. */
export function withDigitsRead(
  { since }: Setting,
  options: KernelOptions,
  isDecoding: boolean,
): KernelOptions {
  if (since('2.14')) return options;
  const pasted = ['BLOCK_M1', 'BLOCK_N2', ...(isDecoding || !since('2.9') ? ['BLOCK_N'] : [])];
  const digits = pasted.filter((side) => /^\d+$/.test(String(options[side])));
  return { ...options, ...Object.fromEntries(digits.map((side) => [side, Number(options[side])])) };
}

/** The `BACKEND` in effect. */
export function backendOf({ call, since }: Setting): string {
  return since('2.10') && 'BACKEND' in call.options ? String(call.options.BACKEND) : 'AUTO';
}

/** What `flex_attention` raises on before anything is compiled. */
export function rejectedOption(setting: Setting): Refusal | undefined {
  const { call, series, since } = setting;
  const { options } = call;
  const reserved = ['OUTPUT_LOGSUMEXP', ...(since('2.9') ? ['OUTPUT_MAX'] : [])];
  const taken = reserved.find((name) => name in options);
  if (taken) return illegal(`${taken} is reserved for flex_attention itself.`, 'Remove it.');
  if (!since('2.10')) return undefined;
  if ('BACKEND' in options && options.FORCE_USE_FLEX_ATTENTION)
    return illegal(
      'BACKEND and FORCE_USE_FLEX_ATTENTION exclude each other.',
      'Keep only BACKEND, set to "TRITON".',
    );
  const backends = [
    'AUTO',
    'TRITON',
    'TRITON_DECODE',
    'FLASH',
    ...(since('2.16') ? ['FLYDSL'] : []),
  ];
  if (!backends.includes(backendOf(setting)))
    return illegal(
      `BACKEND="${backendOf(setting)}" is not a backend of torch ${series}.`,
      `Choose among ${listed(backends)}.`,
    );
  const badXccs = Object.entries(options).find(
    ([name, value]) => bareName(name) === 'NUM_XCCS' && !(Number.isInteger(value) && +value >= 0),
  );
  return badXccs && since('2.16')
    ? illegal(
        `${badXccs[0]} must be a whole number from 0, not ${badXccs[1]}.`,
        'Correct or remove it.',
      )
    : undefined;
}

/** What stops one direction, whatever the tiles. `options` are those in effect. */
export function brokenOption(
  { series, since }: Setting,
  direction: Direction,
  options: KernelOptions,
): Refusal | undefined {
  const launch = LAUNCH.filter((name) => name in options);
  if (launch.length > 0 && !since('2.7'))
    return illegal(
      `torch ${series} raises a TypeError when kernel_options holds ${listed(launch)}.`,
      `Remove ${launch.length > 1 ? 'them' : 'it'}, or use torch 2.7 or later.`,
    );
  const counts: readonly string[] = [...SIDES[direction], ...LAUNCH];
  for (const [name, value] of Object.entries(options)) {
    const shown = `${name}=${JSON.stringify(value)}`;
    if (counts.includes(name) && !Number.isInteger(value))
      return illegal(`${shown} is not a whole number.`, 'Give it as an int.');
    if (!/^[A-Za-z_]\w*$/.test(name))
      return illegal(
        `Each option becomes a constant of the kernel, and "${name}" is not a valid name.`,
        'Correct or remove it.',
      );
    if (typeof value !== 'string' || LITERAL.test(value)) continue;
    if (name === 'BACKEND' && !since('2.10'))
      return illegal(
        `torch ${series} has no BACKEND option, and Triton fails on the undefined name ${value}.`,
        'Remove it. FORCE_USE_FLEX_ATTENTION=True does what BACKEND="TRITON" does from 2.10.',
      );
    if (name !== 'BACKEND')
      return illegal(
        `${shown} is pasted into the kernel without quotes, and Triton fails on it.`,
        `Remove it, or put quotes inside the string: "'${value}'".`,
      );
  }
  return undefined;
}

/** On the options that are accepted but do not do what they seem to. */
export function optionRemarks(setting: Setting, direction: Direction): string[] {
  return Object.keys(setting.call.options).flatMap(
    (name) => remarkOn(name, setting, direction) ?? [],
  );
}

/** An option in effect that can change the kernel's buffers in a way that is not modelled. */
export function unmodelledOption({ since }: Setting, options: KernelOptions): string | undefined {
  const changesLoads = (name: string): boolean =>
    ['USE_TMA', 'num_consumer_groups'].includes(name) && since('2.8') && Boolean(options[name]);
  return Object.keys(options).find((name) => DERIVED.test(name) || changesLoads(name));
}

function remarkOn(name: string, setting: Setting, direction: Direction): string | undefined {
  const { isAmd, series, since } = setting;
  const bare = bareName(name);
  const only = prefixOf(name);
  const first = FIRST_READ.get(bare);
  const ignores = `torch ${series} ignores ${name}`;
  if (!first && !DERIVED.test(bare)) return `${ignores}, which is not an option.${hintFor(name)}`;
  if (only && !since('2.7')) return `${ignores}: prefixes are read from 2.7.`;
  if (first && !since(first)) return `${ignores}, which is read from ${first}.`;
  if (only && UNPREFIXED_ONLY.includes(bare)) return `${ignores}: ${bare} takes no prefix.`;
  const owner = DIRECTIONS.find((each) => SIDES[each].some((side) => side === bare));
  if (only && owner && only !== owner) return `${ignores}: ${bare} is a side of the ${owner} tile.`;
  if (only && only !== direction) return undefined;
  if (AMD_ONLY.includes(bare) && !isAmd) return `${ignores} on NVIDIA's GPUs.`;
  if (AMD_ONLY.includes(bare) && since('2.8')) return `${ignores}, and sets its own value.`;
  return undefined;
}

/** Names the option that differs only in case, underscores, a plural or the prefix's spelling. */
function hintFor(name: string): string {
  const outline = (text: string): string => text.toLowerCase().replace(/_|size|s$/g, '');
  const [, prefix = '', rest] = /^(fw|bw|forward|backward)d?_(.*)/i.exec(name) ?? ['', '', name];
  const match = [...FIRST_READ.keys()].find((known) => outline(known) === outline(rest));
  const spelt = prefix && (/^f/i.test(prefix) ? PREFIXES.forward : PREFIXES.backward);
  return match ? ` Did you mean ${spelt}${match}?` : '';
}
