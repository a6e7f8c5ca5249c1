/** Warns of scores that are large and still growing, while there is time to act. */
import type { Site } from '../../capture/capture';
import { formatNumber } from '../../model/format';
import { spacingAt } from '../../model/precision';
import { type Climb, climbIn, type Reading } from '../read/climbing';
import { asCandidate, type Candidate } from './candidate';
import type { Run } from './cause';
import { SHRINK_SCORES } from './logit-range';
import { figure } from './wording';

export function climbingScores({ capture, histories }: Run): Candidate[] {
  return capture.sites
    .flatMap((site) => {
      const climb = site.watched && climbIn(histories[site.id]);
      return climb ? [{ site, climb }] : [];
    })
    .sort((a, b) => b.climb.latest.score - a.climb.latest.score)
    .flatMap(({ site, climb }, time) => {
      const call = capture.calls.findLast((each) => each.site === site && each.stored.q)?.id;
      return warningOf(site, climb, call, time);
    });
}

function warningOf(site: Site, climb: Climb, call: number | undefined, time: number): Candidate[] {
  const { start, latest } = climb;
  const at = ({ score, step }: Reading): string => `${formatNumber(score)} at step ${step}`;
  const spacing = spacingAt(latest.score, 'float32');
  return asCandidate(
    {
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
    },
    { site, call, step: latest.step, time },
  );
}
