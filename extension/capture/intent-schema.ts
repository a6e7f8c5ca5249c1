/** What the probe records of how a call was written, and of where its tensors came from. */
import * as z from 'zod';
import { FLOAT_DTYPES } from '../model/precision';
import { count, location } from './common-schema';

export const variant = z.object({
  corner: z.enum(['top-left', 'bottom-right']).optional(),
  window: z.object({ before: count, after: count }).optional(),
  softCap: z.number().optional(),
  packing: z.object({ queryOffsets: z.array(z.int()), keyOffsets: z.array(z.int()) }).optional(),
  alibiSlopes: z.array(z.number()).optional(),
});

const INFINITIES = { inf: Infinity, '-inf': -Infinity, nan: NaN };

const term = z.object({
  how: z.enum(['add', 'fill', 'zero', 'discarded']),
  value: z.union([
    z.number(),
    z.enum(['inf', '-inf', 'nan']).transform((name) => INFINITIES[name]),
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
  alteredBy: z.string().optional(),
  detachedAt: location.optional(),
  dropoutAt: location.optional(),
  terms: z.array(term).max(4),
});

export const declared = z.object({
  causal: z.boolean().optional(),
  scale: z.number().optional(),
  innerDtype: z.enum(FLOAT_DTYPES).optional(),
  takesTensors: z.boolean(),
  integers: z.array(z.number()),
  forward: location.optional(),
  backward: location.optional(),
});

const dim = z.array(z.object({ axis: count, size: count }));

const axis = z.object({
  id: count,
  family: count,
  kind: z.enum(['data', 'features', 'channels', 'mixed', 'unknown']),
  size: count,
  position: z.int(),
  rank: count,
  parts: dim,
  cues: z.array(z.object({ cue: z.string(), location: location.optional() })),
});

const view = z.object({
  operation: z.string(),
  location: location.optional(),
  shape: z.array(count),
  dims: z.array(dim),
});

const input = z.object({
  leading: z.array(dim),
  rows: dim,
  columns: dim,
  views: z.array(view),
  isBuffer: z.boolean(),
});

export const provenance = z.object({
  event: z.literal('provenance'),
  call: count,
  inputs: z.partialRecord(z.enum(['q', 'k', 'v']), input),
  output: z.object({ columns: dim, views: z.array(view) }).optional(),
  axes: z.array(axis),
  maskMadeAt: location.optional(),
  sumsOverKeys: z.boolean().optional(),
});

export type Written = z.infer<typeof written>;
export type Provenance = z.infer<typeof provenance>;
export type Axis = z.infer<typeof axis>;
export type Dim = z.infer<typeof dim>;
export type TensorView = z.infer<typeof view>;
export type InputAxes = z.infer<typeof input>;
