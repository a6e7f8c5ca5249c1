/** Parses the options of `attnscope tiles`. */
import { type Command, InvalidArgumentError, Option } from 'commander';
import { usage } from '../common/problems';
import { gpuNamed } from '../engine/client';
import { faultInLimit, type GpuLimits, withLimits } from '../model/gpus';
import { KERNEL_FAMILIES, type KernelFamily, type TileQuestion } from '../model/tiles/plan';
import {
  type Captured,
  type Direction,
  DIRECTIONS,
  type KernelOptions,
  LONGEST,
  type TileDtype,
  USUAL_LENGTH,
  WIDEST,
} from '../model/tiles/types';
import { numberWhere } from './values';

export interface TileOptions {
  kernel: KernelFamily | 'attnscope';
  gpu: string;
  direction: Direction;
  dtype: TileDtype;
  headDim?: number;
  valueDim?: number;
  torch?: string;
  bias?: Captured[];
  tokenVector?: Captured[];
  learnedBias?: boolean;
  option?: KernelOptions;
  limit?: Partial<GpuLimits>;
  queries: number;
  keys?: number;
  blockSize: number;
  causal?: boolean;
  dropout?: boolean;
  dynamic?: boolean;
  tf32?: boolean;
  maxAutotune?: boolean;
  json?: boolean;
}

const DTYPE_NAMES: [name: TileDtype | 'bool' | 'i32' | 'i64', bytes: number, RegExp][] = [
  ['bf16', 2, /^(bf16|bfloat16)$/],
  ['f16', 2, /^(fp?16|float16|half)$/],
  ['f32', 4, /^(fp?32|float32|float)$/],
  ['bool', 1, /^bool$/],
  ['i32', 4, /^(i|int)32$/],
  ['i64', 8, /^(i64|int64|long)$/],
];

function dtypeAmong(names: typeof DTYPE_NAMES, text: string): (typeof DTYPE_NAMES)[number] {
  const bare = text.trim().toLowerCase().replace('torch.', '');
  const found = names.find(([, , spellings]) => spellings.test(bare));
  if (found) return found;
  throw new InvalidArgumentError(`Give one of ${names.map(([name]) => name).join(', ')}.`);
}

const captured =
  (by: Captured['by']) =>
  (text: string, earlier: Captured[] = []): Captured[] => [
    ...earlier,
    { by, bytes: dtypeAmong(DTYPE_NAMES, text)[1] },
  ];

function pairIn(text: string, example: string): [string, string] {
  const match = /^\s*(["']?)(\w+)\1\s*[=:]\s*(["']?)(\S.*?)\3\s*,?\s*$/.exec(text);
  if (match) return [match[2], match[4]];
  throw new InvalidArgumentError(`Give a name and a value, as in ${example}.`);
}

function kernelOption(text: string, earlier: KernelOptions = {}): KernelOptions {
  const [name, value] = pairIn(text, 'BLOCK_M1=32');
  const truth = { true: true, false: false }[value.toLowerCase() as 'true'] as boolean | undefined;
  return {
    ...earlier,
    [name]: /^-?\d{1,9}(\.\d+)?$/.test(value) ? Number(value) : (truth ?? value),
  };
}

function limit(text: string, earlier: Partial<GpuLimits> = {}): Partial<GpuLimits> {
  const [name, written] = pairIn(text, 'sharedPerBlock=81920');
  const value = Number(written.replace(/[,_](?=\d{3})/g, ''));
  const fault = faultInLimit(name, value);
  if (fault) throw new InvalidArgumentError(fault);
  return { ...earlier, [name]: value };
}

const upTo = (most: number, least = 1): ((text: string) => number) =>
  numberWhere(
    (value) => Number.isInteger(value) && value >= least && value <= most,
    `a whole number from ${least} to ${most}`,
  );

function version(text: string): string {
  if (/^v?\d+\.\d+/.test(text.trim())) return text.trim();
  throw new InvalidArgumentError('Give a version such as 2.6.0.');
}

export function withTileOptions(command: Command): Command {
  return command
    .option('--gpu <name>', "a100, rtx4090, sm_86, ..., or this machine's", 'local')
    .addOption(new Option('--direction <pass>', 'the pass').choices(DIRECTIONS).default('backward'))
    .option(
      '--dtype <dtype>',
      'of q, k and v: bf16, f16 or f32',
      (text) => dtypeAmong(DTYPE_NAMES.slice(0, 3), text)[0],
      'bf16',
    )
    .option('--head-dim <d>', 'of q and k', upTo(WIDEST))
    .option('--value-dim <d>', 'of v (default: the head dim)', upTo(WIDEST))
    .option(
      '--torch <version>',
      'the release that you train with (default: the newest known)',
      version,
    )
    .option('--option <key=value>', 'one of kernel_options; may be repeated', kernelOption)
    .option('--bias <dtype>', 'a captured [query, key] tensor; may be repeated', captured('pair'))
    .option('--learned-bias', 'that tensor needs a gradient')
    .option(
      '--token-vector <dtype>',
      'a tensor read by query and by key, such as document ids; may be repeated',
      captured('key'),
    )
    .option('--queries <n>', "q's length", upTo(LONGEST), USUAL_LENGTH)
    .option('--keys <n>', "k's length (default: q's)", upTo(LONGEST))
    .option('--block-size <n>', "the block mask's; 0 for no block mask", upTo(LONGEST, 0), 128)
    .option('--dynamic', 'the lengths are compiled as symbols')
    .option('--tf32', 'float32 products may use TF32')
    .option('--max-autotune', 'compiled in that mode')
    .addOption(
      new Option('--kernel <name>', "FlexAttention, FlashAttention-2, or Attnscope's own on Dawn")
        .choices([...KERNEL_FAMILIES, 'attnscope'])
        .default('flex'),
    )
    .option('--causal', 'for flash-attn')
    .option('--dropout', 'for flash-attn')
    .option('--limit <name=value>', "in place of the GPU's own, as in sharedPerBlock=81920", limit);
}

export async function questionFrom(
  kernel: KernelFamily,
  options: TileOptions,
): Promise<TileQuestion> {
  const { headDim, queries, blockSize, bias = [], tokenVector = [], learnedBias } = options;
  const known = await gpuNamed(options.gpu);
  if (headDim === undefined) throw usage('The head dim is missing.', 'Give it with --head-dim.');
  if (learnedBias && bias.length === 0)
    throw usage('--learned-bias has no bias to apply to.', 'Give its dtype with --bias.');
  if (kernel !== 'flex' && (options.option ?? options.bias ?? options.tokenVector)) {
    throw usage(
      'FlashAttention-2 takes no kernel options and no captured tensors.',
      'Leave them out, or ask about --kernel flex.',
    );
  }
  const { torch, dtype, tf32, maxAutotune, causal, dropout, direction } = options;
  return {
    kernel,
    direction,
    gpu: options.limit ? withLimits(known, `${known.name} with your limits`, options.limit) : known,
    call: {
      torch,
      dtype,
      tf32,
      maxAutotune,
      causal,
      dropout,
      isDynamic: options.dynamic,
      qkDim: headDim,
      vDim: options.valueDim ?? headDim,
      queries,
      keys: options.keys ?? queries,
      options: options.option ?? {},
      blockSize: blockSize ? [blockSize, blockSize] : undefined,
      captured: [
        ...bias.map((each) => ({ ...each, learned: learnedBias })),
        ...tokenVector.flatMap((each): Captured[] => [{ ...each, by: 'query' }, each]),
      ],
    },
  };
}
