import type { Head } from '../../../kernels/attention';
import type { Call, TensorSource } from '../../capture/capture';
import { formatError, formatNumber } from '../../model/format';
import { describeHead } from '../../model/heads';
import type { Edit } from '../../protocol/edits';
import { TENSOR_NAMES } from '../../text/names';
import { isReplayable } from '../read/head-group';
import { CallMask, isVisible } from '../read/masks/call-mask';
import type { Fault } from '../replay/fault';
import { findOutOfRange } from '../replay/out-of-range';
import { isMaskedRow } from '../replay/peak';
import { backendOf, headOf, modelError, proofOf } from '../replay/proofs';
import type { Cause } from './cause';
import { coverEverySite, editAt } from './edits';
import { logsumexpExplains } from './logsumexp';
import { whereMade } from './mask-meaning/advice';
import { addsOnly } from './mask-meaning/edits';
import { caseFigures, figure, symptom } from './wording';

const UNMASK = 'Let every query see at least one key: in self-attention, unmask the diagonal.';
export const AVOID_FINITE_FILL = `${UNMASK} Or pass a boolean mask, for which PyTorch gives such rows zeros.`;

/** The mask hid the row with a finite value, which then filled the saved logsumexp. */
function fillHidesTheSum(fault: Fault): boolean {
  return fault.replay?.peak.masked === true && logsumexpExplains(fault);
}

/** A 0 / 0 in one query spreads to every key's dK. NaN in only some keys has another source. */
function isConfined({ call, role }: Fault): boolean {
  const { dk, dq } = call.tensors;
  const [key, query] = [dk, dq].map((each) => each?.nonfinite?.first.at(-2));
  return call.kind === 'kernel' && role !== 'out' && key !== undefined && key > 0 && key === query;
}

/** A mask that only hides says as much in booleans. cuDNN would make the same fill of those. */
function booleansInstead(fault: Fault, source: TensorSource, onLine: Call[]): Edit | undefined {
  const { call } = fault;
  if (call.kind !== 'sdpa' || call.backend === 'cudnn' || !fillHidesTheSum(fault)) return undefined;
  const kept = onLine.filter(isReplayable);
  const onlyHides = (each: Call): boolean =>
    addsOnly(new CallMask(each, source), (cell) => cell === 0 || !isVisible(cell));
  return coverEverySite(kept, onLine) && kept.every(onlyHides)
    ? editAt(call.site.location, { kind: 'drop-finite-fill' })
    : undefined;
}

export const maskedRow: Cause = {
  code: 'masked-row',

  explains(fault) {
    const { kind, call, replay } = fault;
    if (fillHidesTheSum(fault)) return true;
    if (isConfined(fault)) return false;
    return (
      kind === 'produced' &&
      (call.written
        ? replay?.outOfRange?.stage === 'empty'
        : replay?.inMaskedRow === true || replay?.outOfRange?.stage === 'empty')
    );
  },

  investigate({ first }, source, onLine) {
    const found = headOf(first, source);
    if (!found?.head.bias) return {};
    const { head, rows } = found;
    const { call } = first;
    const shift = head.keys - (call.tensors.q.shape.at(-2) ?? 0);
    const values = found.head.bias.values.slice();
    rows.forEach((row, at) => {
      if (isMaskedRow(head, at)) values[at * head.keys + Math.max(0, row + shift)] = 0;
    });
    const repaired = { ...head, bias: { values, rowStride: head.keys } };
    // A model that does not fail without the change proves nothing with it.
    const fails = (each: Head): boolean =>
      call.written && first.kind === 'produced'
        ? findOutOfRange(each, call.written, [...rows.keys()], call.scores?.largest) !== undefined
        : !modelError(backendOf(call), call, each).isCorrect;
    const edit = booleansInstead(first, source, onLine);
    if (!fails(head) || fails(repaired)) return { edit };
    return {
      edit,
      proof: proofOf('the diagonal unmasked', first, modelError(backendOf(call), call, repaired)),
    };
  },

  account(of) {
    const { first } = of;
    const title = `${symptom(of)}: a query has no visible key`;
    const inHead = describeHead(first, first.call.cut);
    const isOnCudnn = first.call.backend === 'cudnn';
    if (!first.replay || !fillHidesTheSum(first)) {
      const row = first.replay?.outOfRange?.row ?? first.row;
      const isKernel = first.call.kind === 'kernel';
      // cuDNN is closed, and its forward pass survives such a row.
      const how = isOnCudnn
        ? ", and that is where cuDNN's result is not finite."
        : `${isKernel ? ', or none in a tile that the kernel visits' : ''}, and a softmax over nothing is 0 / 0.${first.role === 'out' ? '' : ' Replacing the NaN afterwards does not protect the gradient.'}`;
      return {
        title,
        message: `${symptom(of)}, although the inputs are finite. Query ${row} of ${inHead} has no visible key${how}`,
        fix: isKernel
          ? `While a row's running maximum is -inf, subtract 0 instead, and do not divide by a sum of 0. ${UNMASK}`
          : UNMASK,
        related: whereMade(first.call),
        spot: { row, tensor: 'mask' },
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
      fix: isOnCudnn ? UNMASK : AVOID_FINITE_FILL,
      related: whereMade(first.call),
      spot: { row: peak.row, tensor: 'mask' },
      figures: [
        figure('fully masked queries in this head', peak.maskedRows, 'measured'),
        figure('largest score in the row, mask included', peak.score, 'replayed'),
        figure('sum of its weights, rebuilt from a float32 logsumexp', peak.rebuiltSum, 'derived'),
        ...caseFigures(of),
      ],
    };
  },
};
