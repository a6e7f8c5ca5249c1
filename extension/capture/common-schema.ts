/** The parts that several events of the capture format share. */
import * as z from 'zod';

export const count = z.int().nonnegative();

export const location = z.object({ file: z.string(), line: count, text: z.string() });
