/** Reads q, k, v and grad_out from a safetensors file, as a capture of one call with no results. */
import { formatShape } from '../model/format';
import { sizeOf } from '../model/heads';
import { FLOAT_DTYPES } from '../model/precision';
import { contiguousStrides } from '../model/strides';
import type { TensorFileOptions } from '../model/variant';
import { type Call, type Capture, CaptureError, type Variant } from './capture';
import { emptyCapture, newProcess } from './events';
import { type NamedTensor, NamedTensors, valuesOf, wrongShape } from './named-tensors';
import { FORMAT, FORMAT_VERSION, type TensorFacts } from './schema';
import { SDPA_TRAITS } from './traits';

const DEFAULT_BLOCK_SIZE = 128;
const SCANNED_AT_ONCE = 2 ** 18;
const AXES = '(batch, head, sequence, dim)';

type Values = NamedTensor<TensorFacts['dtype']>;

export function readTensorFile(
  path: string,
  options: TensorFileOptions,
): { capture: Capture; unused: string[] } {
  const file = new NamedTensors(path);
  const [q, k, v, gradOut] = ['q', 'k', 'v', 'grad_out'].map((name) =>
    file.required(name, FLOAT_DTYPES, `a tensor of ${AXES}`),
  );
  const scores = requireAttentionShapes(q, k, v, gradOut);
  const mask = file.optional('mask', ['bool', ...FLOAT_DTYPES]);
  const { causal = false, scale = 1 / Math.sqrt(q.shape[3]), dropout = 0 } = options;
  const keep = dropout ? file.required('keep', ['bool'], "dropout's boolean keep-mask") : undefined;
  if (!dropout && file.untaken.includes('keep')) {
    throw new CaptureError(
      '"keep" is a keep-mask, which should come with the probability of dropout.',
    );
  }
  for (const tensor of [mask, keep])
    requireBroadcast(tensor, scores, '(batch, head, queries, keys)');
  const variant = readVariant(file, scores, options);

  const process = { ...newProcess(), hasEnded: true };
  const site = { id: 0, name: 'attention', module: 'attention' };
  const call: Call = {
    id: 0,
    step: 0,
    time: 0,
    site,
    process,
    device: 'file',
    reducedMatmul: false,
    grouped: true,
    traits: SDPA_TRAITS,
    scale,
    causal,
    dropout,
    variant,
    backward: { step: 0, time: 0 },
    tensors: {
      q: factsOf(q),
      k: factsOf(k),
      v: factsOf(v),
      out: { ...layoutOf(gradOut), dtype: q.dtype },
    },
    stored: { q: q.stored, k: k.stored, v: v.stored },
  };
  for (const [role, tensor] of [
    ['gradOut', gradOut],
    ['mask', mask],
    ['keep', keep],
  ] as const) {
    if (!tensor) continue;
    call.tensors[role] = factsOf(tensor);
    call.stored[role] = tensor.stored;
  }
  const exit = { code: 0, signal: null };
  const capture = emptyCapture(path, {
    format: FORMAT,
    version: FORMAT_VERSION,
    command: [],
    cwd: '',
    exit,
  });
  return {
    capture: { ...capture, processes: [process], sites: [site], calls: [call] },
    unused: file.untaken,
  };
}

/** Returns the shape of the scores. */
function requireAttentionShapes(q: Values, k: Values, v: Values, gradOut: Values): number[] {
  for (const tensor of [q, k, v, gradOut]) {
    if (tensor.shape.length !== 4) throw wrongShape(tensor, `have the four axes ${AXES}`);
  }
  for (const { name, dtype } of [k, v]) {
    if (dtype !== q.dtype)
      throw new CaptureError(`"${name}" is ${dtype}, but should be ${q.dtype} like "q".`);
  }
  const [batch, heads, queries, headDim] = q.shape;
  const [keyBatch, keyHeads, keys] = k.shape;
  const toSuit = (other: Values, shape: (number | string)[]): string =>
    `be ${formatShape(shape)} to suit "${other.name}" of ${formatShape(other.shape)}, in ${AXES} order`;
  if (![1, batch].includes(keyBatch) || heads % keyHeads !== 0 || k.shape[3] !== headDim) {
    throw wrongShape(k, toSuit(q, [batch, `${heads} or a divisor of it`, 'any', headDim]));
  }
  if (v.shape.slice(0, 3).join() !== k.shape.slice(0, 3).join()) {
    throw wrongShape(v, toSuit(k, [keyBatch, keyHeads, keys, 'any']));
  }
  const output = [batch, heads, queries, v.shape[3]];
  if (gradOut.shape.join() !== output.join())
    throw wrongShape(gradOut, `be the output's, ${formatShape(output)}`);
  return [batch, heads, queries, keys];
}

function requireBroadcast(tensor: NamedTensor | undefined, shape: number[], axes: string): void {
  const fits = (size: number, axis: number, { length }: number[]): boolean =>
    length <= shape.length && [1, shape.at(axis - length)].includes(size);
  if (tensor && !tensor.shape.every(fits))
    throw wrongShape(tensor, `broadcast to ${formatShape(shape)}, ${axes}`);
}

function readVariant(file: NamedTensors, scores: number[], options: TensorFileOptions): Variant {
  const [batch, heads, queries, keys] = scores;
  const { corner, window, softCap, blockSize: size = DEFAULT_BLOCK_SIZE } = options;

  const slopes = file.optional('alibi_slopes', FLOAT_DTYPES);
  if (
    slopes &&
    ![[heads], [1, heads], [batch, heads]].some((shape) => shape.join() === slopes.shape.join())
  ) {
    throw wrongShape(slopes, `be [${heads}] or [${batch}, ${heads}], a slope for each head`);
  }
  const alibiSlopes = slopes && [...valuesOf(slopes)];
  if (alibiSlopes?.every(Number.isFinite) === false)
    throw new CaptureError('"alibi_slopes" should be finite.');

  const blocks = options.blockSize
    ? file.required('block_mask', ['bool'], 'a boolean for each block')
    : file.optional('block_mask', ['bool']);
  const grid = [batch, heads, Math.ceil(queries / size), Math.ceil(keys / size)];
  requireBroadcast(blocks, grid, `(batch, head, query blocks, key blocks) for blocks of ${size}`);

  const isPacked = file.untaken.some((name) => ['cu_seqlens_q', 'cu_seqlens_k'].includes(name));
  const packing = isPacked
    ? {
        queryOffsets: readOffsets(file, 'cu_seqlens_q', queries),
        keyOffsets: readOffsets(file, 'cu_seqlens_k', keys),
      }
    : undefined;
  if (packing && packing.queryOffsets.length !== packing.keyOffsets.length) {
    throw new CaptureError(
      `"cu_seqlens_k" has ${packing.keyOffsets.length} offsets, but should have ${packing.queryOffsets.length} like "cu_seqlens_q".`,
    );
  }
  return {
    corner,
    window,
    softCap,
    alibiSlopes,
    packing,
    blocks: blocks && { size, facts: layoutOf(blocks), stored: blocks.stored },
  };
}

function readOffsets(file: NamedTensors, name: string, rows: number): number[] {
  const tensor = file.required(name, ['int32', 'int64'], "the packed sequences' offsets");
  if (tensor.shape.length !== 1 || tensor.shape[0] < 2)
    throw wrongShape(tensor, 'be a list of two or more offsets');
  const offsets = [...valuesOf(tensor)];
  const bad = offsets.findIndex((offset, at) =>
    at === 0 ? offset !== 0 : offset < offsets[at - 1] || offset > rows,
  );
  if (bad < 0) return offsets;
  throw new CaptureError(
    `"${name}" has ${offsets[bad]} at index ${bad}, but should start at 0, never fall, and end at or before ${rows}.`,
  );
}

function layoutOf({ dtype, shape }: Values): TensorFacts {
  return { dtype, shape, strides: contiguousStrides(shape), storageOffset: 0 };
}

/** Computes the facts that the probe would record for this tensor. */
function factsOf(tensor: Values): TensorFacts {
  const layout = layoutOf(tensor);
  if (tensor.dtype === 'bool') return layout;
  let [largest, nan, inf, first] = [0, 0, 0, Infinity];
  for (let start = 0; start < sizeOf(tensor.shape); start += SCANNED_AT_ONCE) {
    valuesOf(tensor, start, SCANNED_AT_ONCE).forEach((value, at) => {
      if (Number.isFinite(value)) largest = Math.max(largest, Math.abs(value));
      else if (value !== -Infinity || tensor.name !== 'mask') {
        if (Number.isNaN(value)) nan++;
        else inf++;
        first = Math.min(first, start + at);
      }
    });
  }
  if (first === Infinity) return { ...layout, largest };
  const indices = tensor.shape.map((size, axis) => Math.floor(first / layout.strides[axis]) % size);
  return { ...layout, nonfinite: { nan, inf, first: indices } };
}
