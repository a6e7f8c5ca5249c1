/** Tells when scores are large and still growing. */
import type { StepPoint } from '../../protocol/heatmap';

/** Two doublings short of where weights rebuilt from a float32 logsumexp are measurably wrong. */
const CLIMBED_SCORE = 2 ** 12;
/** Some trained models have large scores, and keep them. */
const GROWTH_SINCE_START = 4;
const GROWTH_SINCE_HALFWAY = 1.5;
/** A level is a median, which one bad batch does not move. */
const READINGS = 3;

export interface Reading {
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
