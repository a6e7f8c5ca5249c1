/** The row of a head whose maximum is hardest for a saved logsumexp to hold. */
import { type Head, HIDING_BIAS } from '../../../kernels/attention';
import { biasRow } from '../../../kernels/masking';
import type { HeadIndex } from '../../model/heads';
import { rowNorms } from '../../model/matrix';
import type { Comparison } from './compare';

export interface Peak extends HeadIndex {
  row: number;
  /** The row's largest score, mask included. */
  score: number;
  /** The most that the mask adds to a score in the row. */
  largestBias: number;
  /** Whether the mask hides all the row's keys, and how many rows of its head are like that. */
  masked: boolean;
  maskedRows: number;
  /** What the row's weights add up to when rebuilt from a float32 logsumexp. It should be 1. */
  rebuiltSum: number;
}

function largestBiasIn(head: Head, row: number, scratch = new Float64Array(head.keys)): number {
  if (!head.bias) return 0;
  biasRow(head, row, scratch);
  let largest = -Infinity;
  for (const bias of scratch) largest = Math.max(largest, bias);
  return largest;
}

export function isMaskedRow(head: Head, row: number, scratch?: Float64Array<ArrayBuffer>): boolean {
  return largestBiasIn(head, row, scratch) <= HIDING_BIAS;
}

/** A row with no incoming gradient cannot make a finite error, though it can make 0 × Inf. */
export function findPeak(
  { headGroup, replays }: Comparison,
  members: number[],
  needsGradient: boolean,
): Peak {
  let peak = { member: members[0], row: 0, size: -1 };
  for (const member of members) {
    const { gradOut, valueDim } = headGroup.heads[member].head;
    const incoming = needsGradient && gradOut ? rowNorms(gradOut, valueDim) : undefined;
    replays[member].rowMax.forEach((max, row) => {
      if (Math.abs(max) > peak.size && incoming?.[row] !== 0)
        peak = { member, row, size: Math.abs(max) };
    });
  }
  const { index, head } = headGroup.heads[peak.member];
  const score = replays[peak.member].rowMax[peak.row];
  const sum = replays[peak.member].rowSum[peak.row];
  const roundedScore = Math.fround(score);
  const scratch = new Float64Array(head.keys);
  const rows = Array.from({ length: head.queries }, (_, row) => row);
  return {
    ...index,
    row: headGroup.rows?.[peak.row] ?? peak.row,
    score,
    largestBias: largestBiasIn(head, peak.row),
    masked: isMaskedRow(head, peak.row),
    maskedRows: rows.filter((row) => isMaskedRow(head, row, scratch)).length,
    rebuiltSum: sum * Math.exp(roundedScore - Math.fround(roundedScore + Math.log(sum))),
  };
}
