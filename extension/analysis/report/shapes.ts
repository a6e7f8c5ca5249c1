/** Which of a site's shapes were compared, and why the others were not. */
import type { Call, Site } from '../../capture/capture';
import { counted, formatShape, listed } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { SiteCoverage } from '../../protocol/report';
import { isReplayable } from '../read/head-group';
import type { CallCheck } from '../replay/check-calls';

const MOST_NAMED = 12;

/** `sentences` leave out shapes whose calls were replayed, since those have reasons of their own. */
export function shapeCoverage(
  site: Site,
  calls: Call[],
  checks: CallCheck[],
  compared: CallCheck[],
): { shapes: NonNullable<SiteCoverage['shapes']>; sentences: string[] } {
  const wholes = calls.filter(({ isRepeat, tensors }) => !isRepeat && tensors.out);
  // A part that was cut from a logged call has that call's time.
  const timesOf = (some: CallCheck[]): Set<number> => new Set(some.map(({ call }) => call.time));
  const [checkedAt, comparedAt] = [timesOf(checks), timesOf(compared)];
  const keptAt = new Set(calls.filter(isReplayable).map(({ time }) => time));
  const byShape = groupBy(wholes, ({ cut, tensors: { q, k } }) =>
    describeShape(cut?.shape ?? q.shape, k.shape.at(-2) ?? 1),
  );
  for (const shape of (site.watched?.shapes ?? []).map((each) => describeShape(...each)))
    if (!byShape.has(shape)) byShape.set(shape, []);
  const groups = [...byShape].map(([shape, own]) => {
    // An output that was compared in evaluation says nothing of the same shape's gradients.
    const trained = own.filter(({ backward }) => backward);
    const among = (times: Set<number>): boolean =>
      (trained.length > 0 ? trained : own).some(({ time }) => times.has(time));
    return { shape, own, among };
  });
  const left = groups.filter(({ among }) => !among(checkedAt));
  const byReason = groupBy(left, ({ own, among }) => {
    if (own.length === 0) return 'watch keeps no tensors in light steps';
    if (among(keptAt)) return "the replay's time ran out";
    return own.some(({ overBudget }) => overBudget)
      ? "the capture's budget had no room"
      : 'no such call was kept';
  });
  return {
    shapes: {
      compared: groups.filter(({ among }) => among(comparedAt)).length,
      seen: groups.length,
    },
    sentences: [...byReason].map(([reason, own]) => {
      const named = own.slice(0, MOST_NAMED).map(({ shape }) => shape);
      if (own.length > MOST_NAMED) named.push(`${own.length - MOST_NAMED} more`);
      return `${own.length} of ${counted(groups.length, 'shape')} ${own.length === 1 ? 'was' : 'were'} not compared, since ${reason}: q of ${listed(named)}`;
    }),
  };
}

function describeShape(q: number[], keys: number): string {
  return `${formatShape(q)}${keys === q.at(-2) ? '' : ` with ${counted(keys, 'key')}`}`;
}
