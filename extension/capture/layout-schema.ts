/** What the probe records of where a call's tensors lay, in the script's own axis order. */
import * as z from 'zod';
import { count, location, slopes } from './common-schema';

const packing = z
  .object({
    kind: z.enum(['strided', 'jagged', 'cu_seqlens']),
    bufferSize: count,
    starts: z.array(z.int()).min(1),
    sizes: z.array(z.int()),
    lengths: z.array(count).optional(),
    maxSeqlen: z.int().optional(),
    isContiguous: z.boolean().optional(),
  })
  .refine(
    ({ starts, sizes, lengths = sizes }) =>
      [sizes, lengths].every((each) => each.length === starts.length),
    'one size per item',
  );

const step = z
  .object({
    operation: z.string(),
    location: location.optional(),
    dtype: z.string(),
    shape: z.array(count),
    strides: z.array(count),
    storageOffset: count,
    storageSize: count,
    isView: z.boolean(),
    packing: packing.optional(),
    lacksDerivative: z.boolean().optional(),
  })
  .refine(({ shape, strides }) => shape.length === strides.length, 'one stride per axis');

const trial = z.object({
  change: z.string(),
  tensors: z.array(z.string()).optional(),
  raised: z.string().optional(),
  nonfinite: z.boolean().optional(),
  difference: z.number().optional(),
  error: z.number().optional(),
  slopes: slopes.optional(),
});

const offsets = z.object({ name: z.string(), packing, location: location.optional() });

export const layout = z.object({
  event: z.literal('layout'),
  id: count,
  site: count,
  call: count.optional(),
  step: count,
  tensors: z.array(
    z.object({
      name: z.string(),
      axes: z.array(z.string()).optional(),
      steps: z.array(step).min(1),
    }),
  ),
  offsets: z.partialRecord(z.enum(['q', 'k']), offsets).optional(),
  trials: z.array(trial).optional(),
  misread: z.object({ location: location.optional(), error: z.number() }).optional(),
});

export const environment = z.object({
  event: z.literal('environment'),
  flashAttn: z.string().optional(),
  xformers: z.string().optional(),
  gpu: z.object({ name: z.string(), target: z.string() }).optional(),
});

export type Trial = z.infer<typeof trial>;
