/** What the probe records of how a call was written, and of where its tensors came from. */
import * as z from 'zod';
import { FLOAT_DTYPES } from '../model/precision';
import { byAxis, count, event, integer, list, location, name, text } from './common-schema';

export const variant = z.object({
  corner: z.enum(['top-left', 'bottom-right']).optional(),
  window: z.object({ before: count, after: count }).optional(),
  softCap: z.number().optional(),
  packing: z.object({ queryOffsets: z.array(integer), keyOffsets: z.array(integer) }).optional(),
  alibiSlopes: z.array(z.number()).optional(),
});

const INFINITIES = { inf: Infinity, '-inf': -Infinity, nan: NaN };

const term = z.object({
  how: z.enum(['add', 'fill', 'zero', 'discarded']),
  value: z.union([
    z.number(),
    z.enum(['inf', '-inf', 'nan']).transform((word) => INFINITIES[word]),
  ]),
  isLearned: z.boolean(),
  location: location.optional(),
});

export const written = z.object({
  product: z.object({
    dtype: z.enum(FLOAT_DTYPES),
    scale: z.number(),
    location: location.optional(),
  }),
  dtype: z.enum(FLOAT_DTYPES),
  isBare: z.boolean(),
  shift: z.enum(['row', 'global']).optional(),
  exponent: z.number().optional(),
  over: z.enum(['keys', 'queries', 'misaligned', 'other']),
  alteredBy: name.optional(),
  detachedAt: location.optional(),
  dropoutAt: location.optional(),
  terms: list(term, 4),
});

export const declared = z.object({
  causal: z.boolean().optional(),
  scale: z.number().optional(),
  innerDtype: z.enum(FLOAT_DTYPES).optional(),
  takesFunctions: z.boolean().optional(),
  takesTensors: z.boolean(),
  /** Its inputs require a gradient, and its output does not. */
  detaches: z.boolean().optional(),
  /** Other arguments that require a gradient, which is not compared. */
  otherLearned: name.optional(),
  integers: list(z.number(), 4096),
  forward: location.optional(),
  backward: location.optional(),
});

const dim = list(z.object({ axis: count, size: count }));

const axis = z.object({
  id: count,
  family: count,
  kind: z.enum(['data', 'features', 'channels', 'mixed', 'unknown']),
  size: count,
  position: z.int(),
  rank: count,
  parts: dim,
  cues: list(z.object({ cue: name, location: location.optional() })),
});

const view = z.object({
  operation: name,
  location: location.optional(),
  shape: byAxis,
  dims: list(dim),
});

const input = z.object({
  leading: list(dim),
  rows: dim,
  columns: dim,
  views: list(view),
  isBuffer: z.boolean(),
  /** What it was multiplied by after its projection. */
  factor: z.number().optional(),
});

/** Texts by sample and position, or the index of such a list among the log's earlier ones. */
const tokens = z.union([count, z.array(z.array(text))]).optional();

export const provenance = event('provenance', {
  call: count,
  inputs: z.partialRecord(z.enum(['q', 'k', 'v']), input),
  output: z.object({ columns: dim, views: list(view) }).optional(),
  axes: list(axis, 4096),
  maskMadeAt: location.optional(),
  sumsOverKeys: z.boolean().optional(),
  queryTokens: tokens,
  keyTokens: tokens,
});

export type Written = z.infer<typeof written>;
export type Provenance = z.infer<typeof provenance>;
export type Axis = z.infer<typeof axis>;
export type Dim = z.infer<typeof dim>;
export type TensorView = z.infer<typeof view>;
export type InputAxes = z.infer<typeof input>;
