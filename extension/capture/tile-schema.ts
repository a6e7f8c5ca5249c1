/** What the probe records of how kernels were tiled and compiled. */
import * as z from 'zod';
import { count, location } from './common-schema';

export const compilation = z.object({
  dynamic: z.boolean().optional(),
  maxAutotune: z.boolean().optional(),
});

export const flex = z.object({
  options: z.record(z.string(), z.union([z.number(), z.boolean(), z.string()])),
  blockSize: z.tuple([count, count]).optional(),
  captured: z
    .array(
      z.object({
        by: z.enum(['pair', 'query', 'key']),
        bytes: count,
        learned: z.boolean().optional(),
        isScattered: z.boolean().optional(),
      }),
    )
    .optional(),
  compiled: compilation.optional(),
  autocast: z.string().optional(),
  unfused: z.boolean().optional(),
});

export const triton = z.object({
  event: z.literal('triton'),
  name: z.string(),
  step: count,
  location: location.optional(),
  definition: location.optional(),
  target: z.string(),
  flex: z.object({ dtype: z.string(), direction: z.enum(['forward', 'backward']) }).optional(),
  constants: z.record(z.string(), z.number()),
  stages: count,
  warps: z.int().positive(),
  bytes: count.optional(),
  registers: count.optional(),
  tuned: z.array(z.string()).optional(),
  overflow: z.object({ resource: z.string(), required: count, limit: count }).optional(),
  trials: z.array(z.object({ stages: count, bytes: count })).optional(),
});
