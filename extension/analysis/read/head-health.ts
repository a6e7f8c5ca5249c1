/** A capture's readings of each head, and the heads among them that deserve a first look. */
import type { Capture, Site } from '../../capture/capture';
import { groupBy } from '../../model/group-by';
import { type HeadReading, medianOf } from '../../model/head-health';
import type { HeadLevel, HeadSummary, MovedHead } from '../../protocol/report';

/** A head has moved if its largest score ends this many times where it began, */
const GROWTH = 4;
/** and at least this large. Scores grow in all healthy training, and trainers clip them near 100. */
const LARGE_SCORE = 100;
/** The first head is ahead of another that has grown only if its score is this many times as large. */
const LEAD = 2;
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

/** Of the rank on which a head moved first, else of `rank`, else of that with the largest score. */
export function headSummaryOf(capture: Capture, rank?: number): HeadSummary | undefined {
  const maps = mapsOf(capture);
  const ranks = maps.filter(([site]) => site.rank !== undefined && site.test === maps[0][0].test);
  const summaries = (ranks.length > 0 ? ranks : maps.slice(0, 1)).flatMap((sites) => {
    const summary = summaryOf(capture, sites);
    const onset = summary?.movedFirst?.after.step ?? Number.MAX_SAFE_INTEGER;
    return summary ? { summary, onset, isAsked: Number(sites[0].rank === rank) } : [];
  });
  summaries.sort(
    (a, b) =>
      a.onset - b.onset ||
      b.isAsked - a.isAsked ||
      b.summary.largest.score - a.summary.largest.score,
  );
  return summaries.at(0)?.summary;
}

function summaryOf(capture: Capture, sites: Site[]): HeadSummary | undefined {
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
  // The head that moved first may be the first to reach NaN, and then counts by its last number.
  const moved = all
    .flatMap((readings, at) =>
      (readings.at(-1)?.score ?? []).flatMap((score, head) =>
        score === null || score >= LARGE_SCORE
          ? (movementOf(readings, sites[at].id, head, medianAt) ?? [])
          : [],
      ),
    )
    .sort((a, b) => a.after.step - b.after.step || b.after.score - a.after.score);
  if (moved.length === 0) return { largest, medianScore };
  const [{ site, head, before, after, latest: last }, ...others] = moved;
  const followers = others.filter((each) => isBehind(each, after));
  const movedFirst = {
    site,
    head,
    before,
    after,
    latest: last,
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

interface Movement extends Omit<MovedHead, 'movedWithIt' | 'followed' | 'followedFrom'> {
  start: number;
  levels: HeadLevel[];
}

/** Not if it went unmeasured in between, or had grown nearly as far: that order would be chance. */
function isBehind({ before, start, levels }: Movement, first: HeadLevel): boolean {
  const then = levels.find(({ step }) => step >= first.step)?.score ?? 0;
  return before.step >= first.step && (then <= GROWTH * start || then * LEAD < first.score);
}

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
  const latest = levels.at(-1);
  if (!latest || latest.score < LARGE_SCORE || !isHigh(latest)) return undefined;
  let [onset, lead, bestLead] = [0, 0, 0];
  for (let at = levels.length - 1; at > 0; at--) {
    lead += isHigh(levels[at]) ? 1 : -1;
    if (lead > bestLead) [onset, bestLead] = [at, lead];
  }
  return onset > 0
    ? { site, head, before: levels[onset - 1], after: levels[onset], latest, start, levels }
    : undefined;
}
