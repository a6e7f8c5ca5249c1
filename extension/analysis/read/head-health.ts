/** A capture's readings of each head, and the heads among them that deserve a first look. */
import type { Capture, Site } from '../../capture/capture';
import { groupBy } from '../../model/group-by';
import { type HeadReading, medianOf } from '../../model/head-health';
import type { HeadLevel, HeadSummary, MovedHead } from '../../protocol/report';

/** A head has moved if its largest score ends this many times where it began, */
const GROWTH = 4;
/** and at least this large. Scores grow in all healthy training, and trainers clip them near 100. */
const LARGE_SCORE = 100;
/** Its starting level is a median, which one batch does not move. */
const FIRST_READINGS = 3;

/** The sites that one map shows together: those of one process, or of one test. */
export function mapsOf({ headLogs = [], calls }: Capture): Site[][] {
  const returned = new Set(calls.filter(({ tensors }) => tensors.out).map(({ site }) => site));
  return headLogs.flatMap(({ ids }) => {
    const measured = [...ids.keys()].filter((site) => returned.has(site) || site.watched);
    return [...groupBy(measured, ({ test }) => test ?? '').values()];
  });
}

/** The sites must be of one map. */
export function readingsOf({ headLogs = [] }: Capture, sites: Site[]): HeadReading[][] {
  const log = headLogs.find(({ ids }) => ids.has(sites[0]));
  const bySite = log?.read();
  return sites.map((site) => bySite?.get(log?.ids.get(site) ?? -1) ?? []);
}

/** Of the first map, or that of `rank`. */
export function headSummaryOf(capture: Capture, rank?: number): HeadSummary | undefined {
  const maps = mapsOf(capture);
  const sites = maps.find(([site]) => site.rank === rank) ?? maps.at(0) ?? [];
  const all = readingsOf(capture, sites).map((readings) =>
    readings.filter(({ score }) => score?.some((each) => each !== null)),
  );
  const latest = all.flatMap((readings, at) => {
    const { step = 0, score = [] } = readings.at(-1) ?? {};
    return score.flatMap((each, head) =>
      each === null ? [] : { site: sites[at].id, head, step, score: each },
    );
  });
  if (latest.length === 0) return undefined;
  const largest = latest.reduce((most, each) => (each.score > most.score ? each : most));
  const medianScore = medianOf(latest.map(({ score }) => score)) ?? 0;
  const medianAt = mediansByStep(all);
  const moved = latest
    .filter(({ score }) => score >= LARGE_SCORE)
    .flatMap(({ site, head }) => {
      const readings = all[sites.findIndex(({ id }) => id === site)];
      return movementOf(readings, site, head, medianAt) ?? [];
    })
    .sort((a, b) => a.after.step - b.after.step || b.after.score - a.after.score);
  const [first, ...others] = moved;
  if (moved.length === 0) return { largest, medianScore };
  const followers = others.filter(({ after }) => after.step > first.after.step);
  const movedFirst = {
    ...first,
    movedWithIt: others.length - followers.length,
    followed: followers.length,
    followedFrom: followers.at(0)?.after.step,
  };
  return { largest, medianScore, movedFirst };
}

/** Each site counts with its latest reading, since a step may have those of only one. */
function mediansByStep(all: HeadReading[][]): (step: number) => number {
  const medians = new Map<number, number>();
  return (step) => {
    const scores = (): (number | null)[] =>
      all.flatMap((readings) => readings.findLast((each) => each.step <= step)?.score ?? []);
    const median = medians.get(step) ?? medianOf(scores()) ?? 0;
    medians.set(step, median);
    return median;
  };
}

type Movement = Omit<MovedHead, 'movedWithIt' | 'followed' | 'followedFrom'>;

/** It moved at the reading after which high ones most outnumber the rest, so a dip does not count. */
function movementOf(
  readings: HeadReading[],
  site: number,
  head: number,
  medianAt: (step: number) => number,
): Movement | undefined {
  const levels = readings.flatMap(({ step, score, entropy }) => {
    const own = score?.at(head);
    return typeof own === 'number'
      ? { step, score: own, entropy: entropy?.[head] ?? undefined }
      : [];
  });
  const early = levels.slice(0, Math.min(FIRST_READINGS, levels.length - 1));
  const start = medianOf(early.map(({ score }) => score)) ?? Infinity;
  const isHigh = ({ step, score }: HeadLevel): boolean =>
    score > GROWTH * start && (score >= LARGE_SCORE || score > GROWTH * medianAt(step));
  const latest = levels[levels.length - 1];
  if (!isHigh(latest)) return undefined;
  let [onset, lead, bestLead] = [0, 0, 0];
  for (let at = levels.length - 1; at > 0; at--) {
    lead += isHigh(levels[at]) ? 1 : -1;
    if (lead > bestLead) [onset, bestLead] = [at, lead];
  }
  return onset > 0
    ? { site, head, before: levels[onset - 1], after: levels[onset], latest }
    : undefined;
}
