/** Schemas for data about a whole process: its rank, its history and its current call. */
import * as z from 'zod';
import { byAxis, count, event, list, location, name, text } from './common-schema';

export const REDIRECTIONS = [
  'device',
  'autocast',
  'grad-scaler',
  'sdpa-backend',
  'process-group',
  'stub',
] as const;

/** What the probe turns off where PyTorch lacks a private name. */
export const FEATURES = [
  'recording',
  'sdpa',
  'operations',
  'gradients',
  'cuda',
  'compiled',
  'comparison',
  'flex',
  'nested',
  'kernels',
  'triton',
  'lines',
  'loss-scale',
  'rerun',
  'experiments',
  'ranks',
  'on-cpu',
  'speed',
] as const;

/** The part of a call that was kept, where the whole was too large. */
export const cut = z.object({
  /** The shape of q in the whole call. */
  shape: byAxis,
  sample: count,
  head: count,
  /** The whole call, where that was logged too. */
  of: count.optional(),
});

const difference = z.object({
  of: z.enum(['output', 'gradient']),
  name,
  /** Relative to the eager result. Absent where only the compiled one is NaN or Inf. */
  error: z.number().optional(),
  /** How far the eager result moves when weights and inputs move by one rounding. */
  noise: z.number(),
});

export const compared = event('compared', {
  name,
  location: location.optional(),
  step: count,
  skipped: z.enum(['ranks', 'trains', 'no-gradient', 'random', 'nonfinite', 'raised']).optional(),
  raised: text.optional(),
  tensors: count.optional(),
  /** The largest differences, relative to their noise. */
  differences: z.array(difference).optional(),
});

/** Step and value. Null is NaN or Inf. */
const series = list(z.tuple([count, z.number().nullable()]), 2 ** 14);

export const stepCounts = z.object({
  steps: count,
  skippedSteps: count,
  lastTakenStep: count.optional(),
});

/** `calls` has a site and its count. */
export const countsSchema = stepCounts.extend({ calls: z.array(z.tuple([count, count])) });

export const historySchema = stepCounts.extend({
  sites: z.array(
    z.object({
      site: count,
      calls: count,
      scores: series,
      gradients: series,
      /** Each shape of q, with the number of keys. */
      shapes: list(z.tuple([byAxis, count]), 2 ** 10).optional(),
    }),
  ),
});

export const flightSchema = z.object({
  step: count.optional(),
  site: count.optional(),
  phase: z.enum(['forward', 'backward']).optional(),
  /** Why the log could no longer be written. */
  lost: name.optional(),
});

export type Comparison = z.infer<typeof compared>;
export type Series = z.infer<typeof series>;
export type History = z.infer<typeof historySchema>;
export type Counts = z.infer<typeof countsSchema>;
export type Feature = (typeof FEATURES)[number];
export type Flight = z.infer<typeof flightSchema>;
export type Redirection = (typeof REDIRECTIONS)[number];
