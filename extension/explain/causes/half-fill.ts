import { HALF_FILL, overflowedDtypeIn } from '../../errors/pytorch';
import { callIn } from '../log/frames';
import { type Cause, doubtOfPlace, type KnownError } from './known-error';

export const halfFill: KnownError = {
  signature: HALF_FILL,

  explain(occurrence) {
    const { dtype, largest } = overflowedDtypeIn(occurrence.match[0]);
    const fill = dtype === 'float16' ? "-1e9 or a wider dtype's minimum" : "float32's minimum";
    const mask: Cause = {
      code: 'half-overflow',
      title: `the mask's fill does not fit ${dtype}`,
      message: `The mask's fill value, such as ${fill}, overflows the ${dtype} tensor that it fills, whose largest value is ${largest}.`,
      fix: 'Fill with torch.finfo(x.dtype).min, where x is that tensor, or with -inf if every query sees a key.',
    };
    const constant: Cause = {
      code: 'half-overflow',
      title: `a constant does not fit ${dtype}`,
      message: `A number beyond ${largest} is given to an operation on ${dtype}. In attention that is usually a mask's fill, such as ${fill}.`,
      fix: "Use torch.finfo(x.dtype).min or .max, where x is the operation's result, or run it in float32.",
    };
    const isMasking = callIn(occurrence.site).some(({ name, source }) =>
      /mask/i.test(`${name} ${source}`),
    );
    return { causes: [isMasking ? mask : constant], uncertainty: doubtOfPlace(occurrence) };
  },
};
