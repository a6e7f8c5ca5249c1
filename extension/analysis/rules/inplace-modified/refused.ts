import { INPLACE_WRITE } from '../../../errors/pytorch';
import { shortPlace } from '../../../model/format';
import { forEachCrash } from '../rule';
import { editAt } from '../shared/edits';
import { knownAs } from '../shared/origins';
import { related } from '../shared/wording';
import { fixFor, nameOf } from './describe';

/** Each is also a method without the underscore, which takes the same arguments. */
const HAS_OUT_OF_PLACE_FORM =
  /^(add|sub|mul|div|masked_fill|clamp|relu|sigmoid|tanh|exp|tril|triu)$/;

/** PyTorch's error gives the tensor that was overwritten, and the probe the line that wrote to it. */
export const refusedAfterWrite = forEachCrash(({ exception, write, operation = '', location }) => {
  const shape = INPLACE_WRITE.exec(exception.message)?.[1];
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
      write?.inGraph && HAS_OUT_OF_PLACE_FORM.test(write.operation)
        ? editAt(write.location, { kind: 'out-of-place', operation: write.operation })
        : undefined,
    location: write?.location ?? location,
    related: related(location, 'The operation that saved the tensor.'),
    figures: [],
  };
});
