/**
 * A fused kernel saves one number per query, max + log(sum), and its backward rebuilds each weight
 * as exp(score - that). With floats u apart near the maximum, weights are off by up to exp(c·u).
 */
import { PRECISION, scoreDtype, spacingAt } from '../../../model/precision';
import { dtypeOf } from '../../read/head-group';
import { errorRank } from '../../replay/compare';
import type { Fault } from '../../replay/fault';
import { SPACINGS_LOST } from '../../replay/tolerance';

export function peakScore({ call, replay }: Fault): number {
  return Math.abs(replay?.peak.score ?? call.scores?.largest ?? 0);
}

function scoreSpacing(fault: Fault): number {
  return spacingAt(peakScore(fault), scoreDtype(dtypeOf(fault.call)));
}

export function logsumexpExplains(fault: Fault): boolean {
  const { call, kind, role, replay } = fault;
  if (role === 'out' || [undefined, 'math', 'written'].includes(call.backend)) return false;
  const exponent = SPACINGS_LOST * scoreSpacing(fault);
  if (kind === 'produced') return exponent > Math.log(PRECISION[dtypeOf(call)].largest);
  return replay !== undefined && errorRank(replay) <= Math.expm1(exponent);
}

export function comesFromMask(fault: Fault): boolean {
  return (fault.replay?.peak.largestBias ?? 0) > peakScore(fault) / 2;
}
