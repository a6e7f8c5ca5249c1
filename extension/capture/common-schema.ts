/** The parts that several events of the capture format share. */
import * as z from 'zod';

export const count = z.int().nonnegative();

export const location = z.object({ file: z.string(), line: count, text: z.string() });

export const slopes = z.partialRecord(
  z.enum(['dq', 'dk', 'dv']),
  z.object({ error: z.number(), uncertainty: z.number() }),
);
