import { shortPlace } from '../../../model/format';
import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';
import { knownAs } from '../shared/origins';
import { related } from '../shared/wording';
import { fixFor, nameOf } from './describe';

const COMPLAINT = /modified by an inplace operation: \[\S+ (\[[\d, ]*\])\]/;
/** Each is also a method without the underscore, which takes the same arguments. */
const HAS_A_TWIN = /^(add|sub|mul|div|masked_fill|clamp|relu|sigmoid|tanh|exp|tril|triu)$/;

/** PyTorch noticed, and raised in backward. It names the victim, and the probe the write. */
export const refusedAfterWrite = forEachCrash(({ exception, write, operation = '', location }) => {
  const shape = COMPLAINT.exec(exception.message)?.[1];
  if (!shape) return undefined;
  const writer = write
    ? `${nameOf(write.operation)}${write.location ? ` at ${shortPlace(write.location)}` : ''}`
    : 'something';
  return {
    code: 'inplace-modified',
    severity: 'error',
    title: 'a saved tensor is overwritten before backward',
    message: `backward raises, because ${writer} overwrote a ${shape} tensor that ${knownAs(operation)} had saved for it.`,
    fix: fixFor(write?.operation),
    // Out of place, an update of weights or of a running mean would silently do nothing.
    edit:
      write?.inGraph && HAS_A_TWIN.test(write.operation)
        ? editAt(write.location, { kind: 'out-of-place', operation: write.operation })
        : undefined,
    location: write?.location ?? location,
    related: related(location, 'The operation that saved the tensor.'),
    figures: [],
  };
});
