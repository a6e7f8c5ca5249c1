/** Warns of scores that are large and still growing, while there is time to act. */
import { formatNumber } from '../../../model/format';
import { spacingAt } from '../../../model/precision';
import { type Climb, climbIn, type Reading } from '../../read/climbing';
import type { Detection, Rule } from '../rule';
import { SHRINK_SCORES } from '../shared/advice';
import { figure } from '../shared/wording';

export const climbingScores: Rule = ({ capture, histories }) =>
  capture.sites.flatMap((site) => {
    const climb = site.watched && climbIn(histories[site.id]);
    if (!climb) return [];
    const call = capture.calls.findLast((each) => each.site === site && each.stored.q);
    const { step, score } = climb.latest;
    // Of several layers, the one with the largest scores is shown.
    return { ...describeClimb(climb), at: { site, call, step, time: -score } };
  });

function describeClimb(climb: Climb): Detection {
  const { start, latest } = climb;
  const at = ({ score, step }: Reading): string => `${formatNumber(score)} at step ${step}`;
  const spacing = spacingAt(latest.score, 'float32');
  return {
    code: 'logit-range',
    severity: 'warning',
    title: `scores are climbing, now ${formatNumber(latest.score)}`,
    message: `scores are climbing, from ${at(start)} to ${at(latest)}. The larger they are, the less exactly a fused kernel's backward rebuilds the softmax: by percents near 1e6, and with NaN from about 1e8. Hand-written attention in float16 overflows at 65504.`,
    fix: SHRINK_SCORES,
    figures: [
      ...[...new Set(Object.values(climb))].map(({ step, score }) =>
        figure(`largest score at step ${step}`, score, 'measured'),
      ),
      figure('gap between float32 values there', spacing, 'derived'),
    ],
  };
}
