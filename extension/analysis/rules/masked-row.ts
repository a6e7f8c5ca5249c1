import type { Head } from '../../../kernels/attention';
import type { Call } from '../../capture/capture';
import { formatError, formatNumber } from '../../model/format';
import { describeHead } from '../../model/heads';
import type { Edit } from '../../protocol/edits';
import type { Proof } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { isReplayable } from '../read/head-group';
import { CallMask, isVisible } from '../read/masks/call-mask';
import { callsOnLine } from '../read/places';
import type { Fault, FaultGroup } from '../replay/fault';
import { findOutOfRange } from '../replay/out-of-range';
import { isMaskedRow } from '../replay/peak';
import { backendOf, headOf, modelError, proofOf } from '../replay/proofs';
import { forEachFault } from './rule';
import { AVOID_FINITE_FILL, UNMASK } from './shared/advice';
import { addsOnly, coverEverySite, editAt } from './shared/edits';
import { logsumexpExplains } from './shared/logsumexp';
import { figure, groupFigures, symptom, whereMade } from './shared/wording';

/** The mask hid the row with a finite value, which then filled the saved logsumexp. */
function fillHidesTheSum(fault: Fault): boolean {
  return fault.replay?.peak.masked === true && logsumexpExplains(fault);
}

/** A 0 / 0 in one query spreads to every key's dK. NaN in only some keys has another source. */
function isConfined({ call, role }: Fault): boolean {
  const { dk, dq } = call.tensors;
  const [key, query] = [dk, dq].map((each) => each?.nonfinite?.first.at(-2));
  return (
    call.traits.isCustomKernel && role !== 'out' && key !== undefined && key > 0 && key === query
  );
}

/** A mask that only hides says as much in booleans. cuDNN would make the same fill of those. */
function booleansInstead({
  first: fault,
  capture: { calls, source },
}: FaultGroup): Edit | undefined {
  const { call } = fault;
  const onLine = callsOnLine(calls, call);
  if (!call.traits.usesSdpaBackends || call.backend === 'cudnn' || !fillHidesTheSum(fault))
    return undefined;
  const kept = onLine.filter(isReplayable);
  const onlyHides = (each: Call): boolean =>
    addsOnly(new CallMask(each, source), (cell) => cell === 0 || !isVisible(cell));
  return coverEverySite(kept, onLine) && kept.every(onlyHides)
    ? editAt(call.site.location, { kind: 'drop-finite-fill' })
    : undefined;
}

export const maskedRow = forEachFault(
  (fault) => {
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
  (of) => {
    const { first } = of;
    const shared = {
      code: 'masked-row',
      title: `${symptom(of)}: a query has no visible key`,
      prove: () => prove(of),
      findEdit: () => booleansInstead(of),
    } as const;
    const inHead = describeHead(first, first.call.cut);
    const isOnCudnn = first.call.backend === 'cudnn';
    if (!first.replay || !fillHidesTheSum(first)) {
      const row = first.replay?.outOfRange?.row ?? first.row;
      const isKernel = first.call.traits.isCustomKernel;
      // cuDNN is closed, and its forward pass survives such a row.
      const how = isOnCudnn
        ? ", and that is where cuDNN's result is not finite."
        : `${isKernel ? ', or none in a tile that the kernel visits' : ''}, and a softmax over nothing is 0 / 0.${first.role === 'out' ? '' : ' Replacing the NaN afterwards does not protect the gradient.'}`;
      return {
        ...shared,
        message: `${symptom(of)}, although the inputs are finite. Query ${row} of ${inHead} has no visible key${how}`,
        fix: isKernel
          ? `While a row's running maximum is -inf, subtract 0 instead, and do not divide by a sum of 0. ${UNMASK}`
          : UNMASK,
        related: whereMade(first.call),
        spot: { row, tensor: 'mask' },
        figures: groupFigures(of),
      };
    }
    const { peak, error } = first.replay;
    const amount =
      first.kind === 'inaccurate'
        ? ` (${TENSOR_NAMES[first.role]} is off by ${formatError(error)})`
        : '';
    const sum = formatNumber(peak.rebuiltSum, 3);
    return {
      ...shared,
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
        ...groupFigures(of),
      ],
    };
  },
);

function prove({ first, capture: { source } }: FaultGroup): Proof | undefined {
  const found = headOf(first, source);
  if (!found?.head.bias) return undefined;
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
  if (!fails(head) || fails(repaired)) return undefined;
  return proofOf('the diagonal unmasked', first, modelError(backendOf(call), call, repaired));
}
