import type { Call, Capture, Site } from '../../capture/capture';
import type { SourceLine } from '../../capture/schema';
import type { Place } from '../../protocol/report';

export function placeOf(location: SourceLine | undefined): Place {
  return { file: location?.file ?? '', line: location?.line ?? 0 };
}

export function isSameLine(one: Place | undefined, other: Place | undefined): boolean {
  return one?.line === other?.line && one?.file === other?.file;
}

export function callsOnLine(calls: Call[], { site }: Call): Call[] {
  return calls.filter((each) => isSameLine(each.site.location, site.location));
}

export function callsBySite(capture: Capture): Call[][] {
  const bySite = capture.sites.map((): Call[] => []);
  for (const call of capture.calls) bySite[call.site.id].push(call);
  return bySite;
}

export function nameOf(site: Site): string {
  return site.module ?? site.name;
}

export function ignores(line: SourceLine | undefined, code: string): boolean {
  const codes = /#\s*attnscope:\s*ignore\s*\[([^\]]*)\]/i.exec(line?.text ?? '')?.[1];
  return codes?.split(',').some((each) => each.trim() === code) ?? false;
}
