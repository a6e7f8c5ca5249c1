/** The parts that several events of the capture format share. */
import * as z from 'zod';

const LONGEST_TEXT = 4096;
/** A terminal obeys these too. */
const REORDERING = /[\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const MOST_AXES = 64;
const MOST_ITEMS = 256;

/** Parsing stops at an issue that aborts. */
const abort = true;
export const integer = z.int({ abort });
export const count = integer.nonnegative({ abort });

export function list<Item extends z.ZodType>(item: Item, most = MOST_ITEMS): z.ZodArray<Item> {
  return z.array(item).max(most, { abort });
}

export function record<Value extends z.ZodType>(value: Value): z.ZodRecord<typeof name, Value> {
  return z
    .record(name, value)
    .refine((fields) => Object.keys(fields).length <= MOST_ITEMS, 'too many fields');
}

/** One number for each axis of a tensor. */
export const byAxis = list(count, MOST_AXES);

/** Cut and not refused, since a script can really make one that long. */
export const text = z
  .string()
  .overwrite((value) => value.slice(0, LONGEST_TEXT).replace(REORDERING, ' '));

/** Shown within a line, which it must not break. */
export const name = text.overwrite((value) => value.replace(/\p{Cc}/gu, ' '));

export const location = z.object({ file: name, line: count, text: name });

export const slopes = z.partialRecord(
  z.enum(['dq', 'dk', 'dv']),
  z.object({ error: z.number(), uncertainty: z.number() }),
);
