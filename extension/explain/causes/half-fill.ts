import { HALF_FILL } from '../../errors/pytorch';
import { callIn } from '../log/frames';
import { type Cause, doubtOfPlace, type KnownError } from './known-error';

const MASK: Cause = {
  code: 'half-overflow',
  title: "the mask's fill does not fit float16",
  message:
    "The mask's fill value, such as -1e9 or a wider dtype's minimum, overflows the float16 tensor that it fills, whose largest value is 65504.",
  fix: 'Fill with torch.finfo(x.dtype).min, where x is that tensor, or with -inf if every query sees a key.',
};
const CONSTANT: Cause = {
  code: 'half-overflow',
  title: 'a constant does not fit float16',
  message:
    "A number beyond 65504 is given to an operation on float16. In attention that is usually a mask's fill, such as -1e9.",
  fix: "Use torch.finfo(x.dtype).min or .max, where x is the operation's result, or run it in float32.",
};

export const halfFill: KnownError = {
  signature: HALF_FILL,

  explain(occurrence) {
    const isMasking = callIn(occurrence.site).some(({ name, source }) =>
      /mask/i.test(`${name} ${source}`),
    );
    return { causes: [isMasking ? MASK : CONSTANT], uncertainty: doubtOfPlace(occurrence) };
  },
};
