/** Warns of scores that are large and still growing, while there is time to act. */
import type { Capture, Site } from '../capture/capture';
import { formatNumber } from '../model/format';
import { spacingAt } from '../model/precision';
import type { StepPoint } from '../protocol/heatmap';
import type { Candidate } from './candidates';
import { SHRINK_SCORES } from './causes/logit-range';
import { figure } from './causes/wording';
import { asCandidate } from './claims';

/** Two doublings short of where weights rebuilt from a float32 logsumexp are measurably wrong. */
const CLIMBED_SCORE = 2 ** 12;
/** Some trained models have large scores, and keep them. */
const GROWTH_SINCE_START = 4;
const GROWTH_SINCE_HALFWAY = 1.5;
/** A level is a median, which one bad batch does not move. */
const READINGS = 3;

interface Reading {
  step: number;
  score: number;
}

export type Climb = Record<'start' | 'halfway' | 'latest', Reading>;

export function climbIn(history: StepPoint[]): Climb | undefined {
  const readings = history.flatMap(({ step, largestScore: score }) =>
    typeof score === 'number' ? [{ step, score }] : [],
  );
  if (readings.length < 2 * READINGS) return undefined;
  const level = (some: Reading[]): Reading =>
    [...some].sort((a, b) => a.score - b.score)[some.length >> 1];
  const middle = (readings[0].step + readings[readings.length - 1].step) / 2;
  const start = level(readings.slice(0, READINGS));
  const halfway = level(readings.filter(({ step }) => step <= middle).slice(-READINGS));
  const latest = level(readings.slice(-READINGS));
  const least = Math.max(
    CLIMBED_SCORE,
    GROWTH_SINCE_START * start.score,
    GROWTH_SINCE_HALFWAY * halfway.score,
  );
  return latest.score >= least ? { start, halfway, latest } : undefined;
}

export function climbingCandidates(capture: Capture, histories: StepPoint[][]): Candidate[] {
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
