/** Schemas for the memory layouts of a call's tensors, in the script's own axis order. */
import * as z from 'zod';
import { byAxis, count, event, integer, list, location, name, slopes, text } from './common-schema';

const packing = z
  .object({
    kind: z.enum(['strided', 'jagged', 'cu_seqlens']),
    bufferSize: count,
    starts: z.array(integer).min(1),
    sizes: z.array(integer),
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
    operation: name,
    location: location.optional(),
    dtype: name,
    shape: byAxis,
    strides: byAxis,
    storageOffset: count,
    storageSize: count,
    isView: z.boolean(),
    packing: packing.optional(),
    lacksDerivative: z.boolean().optional(),
    /** An installed package ran it, within the user's line at `location`. */
    inLibrary: z.boolean().optional(),
  })
  .refine(({ shape, strides }) => shape.length === strides.length, 'one stride per axis');

const trial = z.object({
  change: name,
  tensors: list(name).optional(),
  raised: text.optional(),
  nonfinite: z.boolean().optional(),
  difference: z.number().optional(),
  error: z.number().optional(),
  slopes: slopes.optional(),
});

const offsets = z.object({ name, packing, location: location.optional() });

export const layout = event('layout', {
  id: count,
  site: count,
  call: count.optional(),
  step: count,
  tensors: list(
    z.object({
      name,
      axes: list(name).optional(),
      steps: list(step).min(1),
    }),
  ),
  offsets: z.partialRecord(z.enum(['q', 'k']), offsets).optional(),
  trials: list(trial).optional(),
  misread: z.object({ location: location.optional(), error: z.number() }).optional(),
});

export const environment = event('environment', {
  flashAttn: name.optional(),
  xformers: name.optional(),
  gpu: z.object({ name, target: name }).optional(),
});

export type Trial = z.infer<typeof trial>;
