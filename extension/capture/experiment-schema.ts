/** What the probe measured by running a whole model again. */
import * as z from 'zod';
import { PROPERTIES } from '../model/properties';
import { count, event, list, location, name, text } from './common-schema';

export const EVIDENCE = [
  'targets',
  'causal-layers',
  'comment',
  'mask',
  'padding-id',
  'ignored-labels',
  'repeated-value',
  'position-ids',
  'offsets',
  'document-ids',
] as const;

export const SKIP_REASONS = [
  'allowed',
  'unknown',
  'turned-off',
  'ranks',
  'compiled',
  'weights',
  'master-weights',
  'too-large',
  'no-agreement',
  'gathered',
  'sharded-inference',
  'state',
  'time',
  'memory',
  'trains',
  'raised',
  'one-call',
  'no-inputs',
  'no-predictions',
  'no-effect',
  'inert',
  'nonfinite',
  'random',
  'routing',
  'zero-padding',
  'arguments',
  'edited-cache',
  'restarted',
  'no-prompt',
] as const;

const MOST_MAPPED = 64;

/** One operation of the model. `library` is the line in a library that the user's line calls. */
const operation = z.object({
  operation: name,
  module: name,
  location: location.optional(),
  library: location.optional(),
});

const evidence = z.object({
  kind: z.enum(EVIDENCE),
  /** An argument's, or a setting's. */
  name: name.optional(),
  /** The shift of the targets, the number of causal layers, or the id of padding. */
  value: count.optional(),
  location: location.optional(),
});

const crossing = operation.extend({
  isMasked: z.boolean().optional(),
  mask: operation.optional(),
  /** A variable that hides the right keys, and the line that misuses it or does not pass it on. */
  rightMask: z.object({ name, isRead: z.boolean(), location }).optional(),
  /** For attention, its number of keys. */
  keys: count.optional(),
  /** Its result still has the input's positions. */
  hasPositions: z.boolean(),
  /** Its result has a value for each pair of samples. */
  isPairwise: z.boolean(),
  isBeforeAttention: z.boolean(),
  /** Another attention is over the input's positions. */
  hasOtherAttention: z.boolean().optional(),
});

const reach = z.object({
  sample: count.optional(),
  inputs: list(count, MOST_MAPPED),
  outputs: list(count, MOST_MAPPED),
  changes: list(list(z.number(), MOST_MAPPED), MOST_MAPPED),
  forbidden: list(list(z.boolean(), MOST_MAPPED), MOST_MAPPED),
});

const ofLeak = {
  input: name.optional(),
  evidence: evidence.optional(),
  hasBatchNorm: z.boolean().optional(),
  samples: count.optional(),
  positions: count.optional(),
  /** The prediction that moved most. */
  sample: count.optional(),
  row: count.optional(),
  /** That prediction is a padding token's, on this side of its sample. */
  readsPadding: z.enum(['left', 'right']).optional(),
  crossing: crossing.optional(),
  repair: z
    .object({
      change: z.enum(['hide-keys', 'pass-mask', 'drop-mask', 'drop-mask-and-cache']),
      after: z.number(),
    })
    .optional(),
  reach: reach.optional(),
};

const ofCache = {
  prompt: count.optional(),
  decodingSteps: count.optional(),
  divergence: operation
    .extend({
      argument: name.optional(),
      isOnlyInStep: z.boolean().optional(),
      isUnmaskedPrompt: z.boolean().optional(),
    })
    .optional(),
};

const ofPositions = {
  length: count.optional(),
  fault: z.enum(['not-relative', 'one-sided', 'no-positions', 'collision', 'uneven']).optional(),
  rotations: list(operation).optional(),
  /** Where the channels of each pair are exchanged, and whether neither is negated there. */
  exchanges: list(operation).optional(),
  lacksSign: z.boolean().optional(),
  attention: operation.optional(),
  rounding: operation.extend({ dtype: name }).optional(),
  tables: list(operation).optional(),
};

const ofGradients = {
  cut: operation
    .extend({ kind: z.enum(['detach', 'no-grad', 'checkpoint', 'function', 'unregistered']) })
    .optional(),
  weights: list(name).optional(),
  weightCount: count.optional(),
  /** Of the first weight's entries, those that get no gradient. */
  share: z.number().optional(),
};

export const experiment = event('experiment', {
  modelId: count,
  model: name,
  property: z.enum([...PROPERTIES, 'comment']),
  step: count.optional(),
  /** The script's call of the model, or the comment. */
  location: location.optional(),
  isTraining: z.boolean().optional(),
  /** Forward passes so far, without those that explained a fault. */
  passes: count.optional(),
  skipped: z.enum(SKIP_REASONS).optional(),
  raised: z.object({ type: name, message: text }).optional(),
  text: name.optional(),
  /** The property failed if this is above `limit`. */
  change: z.number().optional(),
  limit: z.number().optional(),
  ...ofLeak,
  ...ofCache,
  ...ofPositions,
  ...ofGradients,
});

export type Experiment = z.infer<typeof experiment>;
export type ModelOperation = z.infer<typeof operation>;
export type SkipReason = (typeof SKIP_REASONS)[number];
