/** A mask that a later operation undoes. The replay lacks that operation, so the probe measures the weights. */
import { formatError, formatNumber } from '../../../model/format';
import { indexOfWorst } from '../../../model/matrix';
import { CallReader } from '../../read/call-reader';
import { spread } from '../../read/sampling';
import { forEachCall } from '../rule';
import { figure, whereMade } from '../shared/wording';
import { LEAST_LEAK, ORDINARY_FILL, WRONG_MASK } from './advice';

const HEADS_WEIGHED = 256;

export const undoneMask = forEachCall(({ call, source, mask }) => {
  const { written, stored } = call;
  if (!stored.leaks || !written?.alteredBy || written.over !== 'keys') return undefined;
  const reader = new CallReader(call, source);
  const heads = mask.shape.grid.all();
  for (const index of spread(heads.length, HEADS_WEIGHED).map((at) => heads[at])) {
    const leaks = reader.matrix('leaks', index);
    const row = indexOfWorst(leaks);
    if (leaks[row] < LEAST_LEAK) continue;
    const weak = written.terms.find(({ how, value }) => how === 'fill' && value > ORDINARY_FILL);
    const cause = weak
      ? `The fill is ${formatNumber(weak.value)}.`
      : `The scores also pass through ${written.alteredBy}, which may undo it.`;
    return {
      ...WRONG_MASK,
      title: 'the mask hides nothing',
      message: `the mask does not hide its keys: query ${row} of sample ${index.sample}, head ${index.head} gives ${formatError(leaks[row])} of its weight to keys that the mask marks. ${cause}`,
      fix: "Hide keys with float('-inf') as the last step before the softmax, after any cap or clamp.",
      location: weak?.location,
      isFixedByHiding: true,
      related: whereMade(call),
      spot: { ...index, row, tensor: 'mask' },
      figures: [
        figure("share of that query's weight on keys that the mask marks", leaks[row], 'measured'),
      ],
    };
  }
  return undefined;
});
