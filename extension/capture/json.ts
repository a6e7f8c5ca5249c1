import * as z from 'zod';
import { CaptureError } from './capture';
import { LIMITS, pastLimit } from './limits';

const LONGEST_CAUSE = 300;
/** Stops at the first issue. Otherwise a list of a million bad items makes a million issues. */
const FIRST_ISSUE: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

export function parseJson<T>(
  schema: z.ZodType<T>,
  text: string,
  where: string,
  mostParts = LIMITS.parts,
): T {
  if (hasMoreParts(text, mostParts)) throw pastLimit(where, mostParts, 'lists, objects and fields');
  try {
    return schema.parse(JSON.parse(text), FIRST_ISSUE);
  } catch (error) {
    const issue = error instanceof z.ZodError ? error.issues[0] : undefined;
    const cause = issue
      ? [issue.path.join('.'), issue.message].filter(Boolean).join(': ')
      : 'not valid JSON';
    throw new CaptureError(`${where} is damaged (${cause.slice(0, LONGEST_CAUSE)}).`);
  }
}

/** Counts `[`, `{` and `:`, also inside strings, because this check must run before parsing. */
function hasMoreParts(text: string, most: number): boolean {
  if (text.length <= most) return false;
  const mark = /[[{:]/g;
  for (let count = 0; count <= most; count++) if (!mark.test(text)) return false;
  return true;
}
