import { formatError, formatNumber } from '../../model/format';
import { TENSOR_NAMES } from '../../protocol/heatmap';
import type { Fault } from '../fault';
import type { Cause } from './cause';
import { logsumexpExplains } from './logsumexp';
import { caseFigures, figure, symptom } from './wording';

const UNMASK = 'Let every query see at least one key: in self-attention, unmask the diagonal.';
export const AVOID_FINITE_FILL = `${UNMASK} Or pass a boolean mask, for which PyTorch gives such rows zeros.`;

/** The mask hid the row with a finite value, which then filled the saved logsumexp. */
function fillHidesTheSum(fault: Fault): boolean {
  return fault.replay?.peak.masked === true && logsumexpExplains(fault);
}

export const maskedRow: Cause = {
  code: 'masked-row',

  explains: (fault) =>
    fillHidesTheSum(fault) || (fault.kind === 'produced' && fault.replay?.inMaskedRow === true),

  account(of) {
    const { first } = of;
    const title = `${symptom(of)}: a query has no visible key`;
    const inHead = `sample ${first.sample}, head ${first.head}`;
    if (!first.replay || !fillHidesTheSum(first)) {
      return {
        title,
        message: `${symptom(of)}, although the inputs are finite. Query ${first.row} of ${inHead} has no visible key, and this backend's softmax over nothing is 0 / 0.`,
        fix: UNMASK,
        figures: caseFigures(of),
      };
    }
    const { peak, error } = first.replay;
    const amount =
      first.kind === 'inaccurate'
        ? ` (${TENSOR_NAMES[first.role]} is off by ${formatError(error)})`
        : '';
    const sum = formatNumber(peak.rebuiltSum, 3);
    return {
      title,
      message:
        `${symptom(of)}${amount}. The mask hides every key from query ${peak.row} of ${inHead} with the finite value ${formatNumber(peak.score)}. ` +
        `The saved logsumexp cannot hold both that and the row's sum, so backward ${sum === '1' ? 'cannot rebuild its weights' : `rebuilds weights that add up to ${sum}, not 1`}.`,
      fix: AVOID_FINITE_FILL,
      row: peak.row,
      figures: [
        figure('fully masked queries in this head', peak.maskedRows, 'measured'),
        figure('largest score in the row, mask included', peak.score, 'replayed'),
        figure('sum of its weights, rebuilt from a float32 logsumexp', peak.rebuiltSum, 'derived'),
        ...caseFigures(of),
      ],
    };
  },
};
