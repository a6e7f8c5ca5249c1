/** Which cell of the map a finding names, and what its rows are called. */
import { inScript } from '../../extension/model/heads';
import type { Diagnosis } from '../../extension/protocol/engine-messages';
import type { CallSite, Finding } from '../../extension/protocol/report';
import { distinctionOf } from '../../extension/text/heads';

const LONGEST_LABEL = 22;

/** It has no head if it is a fault of the whole call. */
export function placeOnMap(
  { evidence }: Finding,
  { report, overview }: Diagnosis,
): { site: number; head?: number } | undefined {
  const call = overview.calls.find((kept) => kept.call === evidence.call);
  const isThere = ({ module, rank, test }: CallSite): boolean =>
    module !== null &&
    module === evidence.module &&
    rank === evidence.rank &&
    test === evidence.test;
  const site = call?.site ?? report.calls.find(isThere)?.site;
  const own = call?.spot && inScript(call.spot, call.cutAt);
  return site === undefined ? undefined : { site, head: evidence.head ?? own?.head };
}

/** What tells the sites apart: "9" of "transformer.h.9.attn". */
export function rowLabelsOf(sites: CallSite[]): string[] {
  const names = shortNamesOf(sites);
  return names.map((name, row) => {
    const added = distinctionOf(
      sites[row],
      sites.filter((_, at) => names[at] === name),
    );
    const room = LONGEST_LABEL - added.length;
    return (name.length > room ? `${name.slice(0, room - 1)}…` : name) + added;
  });
}

function shortNamesOf(sites: CallSite[]): string[] {
  const paths = sites.map(({ module, line }) => (module ?? `line ${line}`).split('.'));
  const isShared = (at: number): boolean =>
    paths.length > 1 && paths.every((path) => path.length > 1 && path.at(at) === paths[0].at(at));
  while (isShared(0)) for (const path of paths) path.shift();
  while (isShared(-1)) for (const path of paths) path.pop();
  const half = LONGEST_LABEL / 2;
  return paths.map((path) => {
    const whole = path.join('.');
    const brief = path.map((part) => (/^\d+$/.test(part) ? part : part.slice(0, 3))).join('.');
    if (paths.every((each) => each.join('.').length <= LONGEST_LABEL)) return whole;
    return brief.length <= LONGEST_LABEL
      ? brief
      : `${brief.slice(0, half)}…${brief.slice(1 - half)}`;
  });
}
