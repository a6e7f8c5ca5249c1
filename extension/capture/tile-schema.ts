/** What the probe records of how kernels were tiled and compiled. */
import * as z from 'zod';
import { count, event, list, location, name, record } from './common-schema';

/** Far past what any GPU can launch. The tile model takes a step for each stage. */
const MAX_STAGES = 256;
const MAX_WARPS = 1024;

const stages = count.max(MAX_STAGES);

export const compilation = z.object({
  dynamic: z.boolean().optional(),
  maxAutotune: z.boolean().optional(),
});

export const flex = z.object({
  options: record(z.union([z.number(), z.boolean(), name])),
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
  autocast: name.optional(),
  unfused: z.boolean().optional(),
});

export const triton = event('triton', {
  name,
  step: count,
  location: location.optional(),
  definition: location.optional(),
  target: name,
  flex: z.object({ dtype: name, direction: z.enum(['forward', 'backward']) }).optional(),
  constants: record(z.number()),
  stages,
  warps: z.int().positive().max(MAX_WARPS),
  bytes: count.optional(),
  registers: count.optional(),
  tuned: list(name).optional(),
  overflow: z.object({ resource: name, required: count, limit: count }).optional(),
  trials: list(z.object({ stages, bytes: count })).optional(),
});
