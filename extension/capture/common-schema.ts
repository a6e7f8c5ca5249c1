/** The parts that several events of the capture format share. */
import * as z from 'zod';

const LONGEST_TEXT = 4096;
/** Characters that break or reorder a line, in terminals too. */
const REORDERING = /[\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const MAX_AXES = 64;
const MAX_ITEMS = 256;

/** Parsing stops at an issue that aborts. */
const abort = true;
export const integer = z.int({ abort });
export const count = integer.nonnegative({ abort });

export function list<Item extends z.ZodType>(item: Item, most = MAX_ITEMS): z.ZodArray<Item> {
  return z.array(item).max(most, { abort });
}

export function record<Value extends z.ZodType>(value: Value): z.ZodRecord<typeof name, Value> {
  return z
    .record(name, value)
    .refine((fields) => Object.keys(fields).length <= MAX_ITEMS, 'too many fields');
}

/** One number for each axis of a tensor. */
export const byAxis = list(count, MAX_AXES);

/** Long text is truncated, not rejected, since a valid script can produce it. */
export const text = z
  .string()
  .overwrite((value) => value.slice(0, LONGEST_TEXT).replace(REORDERING, ' '));

/** Text with no control characters, for use within one line. */
export const name = text.overwrite((value) => value.replace(/\p{Cc}/gu, ' '));

export const location = z.object({ file: name, line: count, text: name });

export const slopes = z.partialRecord(
  z.enum(['dq', 'dk', 'dv']),
  z.object({ error: z.number(), uncertainty: z.number() }),
);

/** The schema of one kind of line in a log. */
export function event<Name extends string, Fields extends z.ZodRawShape>(
  kind: Name,
  fields: Fields,
): z.ZodObject<{ event: z.ZodLiteral<Name> } & Fields> {
  return z.object({ event: z.literal(kind), ...fields });
}
