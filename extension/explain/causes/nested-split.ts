/** Math attention cuts a strided nested tensor's whole buffer by the sizes of its items. */
import { NESTED_SPLIT } from '../../errors/pytorch';
import { grouped } from '../../model/format';
import type { ErrorView } from '../../protocol/explanation';
import { callIn } from '../log/frames';
import { type Cause, doubtOfPlace, type KnownError, logged, numbersIn } from './known-error';

export const NEST_A_LIST =
  'Choose the items before nesting them: torch.nested.as_nested_tensor(items[a:b]) on a Python list, such as list(full.unbind()). .contiguous() and .clone() do not fix it, and nesting a dense tensor in place of a list can give a wrong dK with no error.';

const UNFILLED: Cause = {
  code: 'nested-offsets',
  title: "a nested tensor's items do not fill its buffer",
  message:
    'A view such as narrow keeps the whole buffer, and math attention expects the items to fill it.',
  fix: NEST_A_LIST,
};

export const nestedSplit: KnownError = {
  signature: NESTED_SPLIT,

  explain(occurrence) {
    const { match, site } = occurrence;
    const [, whole, axis, parts] = match as (string | undefined)[];
    const [buffer, sizes] = [Number(whole), numbersIn(parts ?? '')];
    const held = sizes.reduce((sum, size) => sum + size, 0);
    const isWritten = callIn(site).some(({ name, source }) =>
      /split\w*\(/.test(`${name}( ${source}`),
    );
    if ((parts && (axis !== '0' || held >= buffer)) || isWritten)
      return { because: 'is an ordinary split, whose sizes do not add up to the axis' };
    const check = 'A check finds the line that made the view.';
    const doubt = doubtOfPlace(occurrence);
    if (!parts) {
      const uncertainty = 'The text ends before the sizes. An ordinary torch.split says the same.';
      return { causes: [UNFILLED], uncertainty, check };
    }
    return {
      causes: [
        {
          ...UNFILLED,
          message: `The nested tensor's items hold ${grouped(held)} elements, but its buffer has ${grouped(buffer)}. ${UNFILLED.message}`,
          figures: [
            logged('elements in the buffer', buffer),
            logged('elements in the items', held),
          ],
        },
      ],
      uncertainty: doubt && `${doubt} An ordinary torch.split with wrong sizes says the same.`,
      check,
      views: [offsetsOf(buffer, sizes)],
    };
  },
};

function offsetsOf(bufferSize: number, sizes: number[]): ErrorView {
  let end = 0;
  const starts = sizes.map((size) => (end += size) - size);
  const packing = { kind: 'strided', bufferSize, starts, sizes } as const;
  return {
    kind: 'nested',
    packings: [{ name: 'q', steps: [{ operation: 'as in the error', packing }] }],
    remark:
      'The sizes and the buffer come from the error. It does not say whether they are of q, k or v.',
  };
}
