/** The events that describe the first forward passes, operation by operation. */
import * as z from 'zod';
import { byAxis, count, event, integer, list, location, name } from './common-schema';

/** Three groups of this many numbers, and then the tensor's norm. */
export const SKETCH_COLUMNS = 8;

const operation = z.object({
  id: count,
  name,
  /** `fixed` comes from numbers alone, `given` from weights or data, and the rest from both. */
  kind: z.enum(['fixed', 'given', 'activation']),
  parents: list(count),
  shape: byAxis,
  dtype: name,
  /** An index into its event's `lines`. */
  line: count.optional(),
  module: name.optional(),
  isProduct: z.boolean().optional(),
  /** It only rearranges values. */
  isMove: z.boolean().optional(),
  /** Its arguments that are plain numbers. */
  numbers: list(z.number()).optional(),
  sketch: z
    .array(z.number())
    .length(3 * SKETCH_COLUMNS + 1)
    .optional(),
  /** Of a weight. */
  moments: z.object({ count, sum: z.number(), norm: z.number() }).optional(),
  weight: name.optional(),
  /** Its name among a model's arguments, or in what the model returned. */
  input: name.optional(),
  output: name.optional(),
  lookup: z.object({ firstPosition: integer.optional() }).optional(),
  loss: z.number().optional(),
  /** Backward started from it. */
  isMinimised: z.boolean().optional(),
});

export const operations = event('operations', {
  lines: list(location),
  operations: list(operation),
});

const input = z.object({
  operation: count,
  /** From its projection on: every operation, and those of each step that is not a move. */
  preparation: z
    .object({ projected: count, path: list(count), steps: list(list(count)) })
    .optional(),
});

export const traced = event('traced', {
  call: count,
  operation: count,
  inputs: z.object({ q: input, k: input, v: input }),
  /** Has each step's input, as `q0`, `q1` and so on: float32, dense, and shaped like the call's. */
  file: z
    .string()
    .regex(/^call-\d+-steps\.safetensors$/)
    .optional(),
});

export interface Operation extends Omit<z.infer<typeof operation>, 'line'> {
  location?: z.infer<typeof location>;
}

/** `call` is its number in its own process, and `file` is a whole path. */
export type Traced = z.infer<typeof traced>;
