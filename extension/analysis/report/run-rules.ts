/** Runs groups of rules. Within a group, a rule sees only what the earlier ones left. */
import type { Site } from '../../capture/capture';
import { ignores } from '../read/places';
import { type Context, type Detection, type Occurrence, type Rule, siteNamed } from '../rules/rule';

/** `addition` is a sentence that follows the message. */
export type Located = Detection & { at: Occurrence; addition?: string | undefined };

export function runRules(groups: Rule[][], context: Context): Located[] {
  const all: Located[] = [];
  for (const rules of groups) {
    const inGroup: Located[] = [];
    for (const rule of rules) inGroup.push(...rule(leftBy(inGroup, all, context)).map(located));
    all.push(...inGroup);
  }
  return all;
}

export function isSilenced({ code, at, location, definition }: Located): boolean {
  return [at.site.location, location, definition].some((line) => ignores(line, code));
}

function located({ at, ...detection }: Detection): Located {
  return { ...detection, at: at ?? { site: siteNamed('The script', undefined), step: 0, time: 0 } };
}

function leftBy(inGroup: Located[], earlier: Located[], context: Context): Context {
  const explained = new Set(inGroup.map(({ at }) => at.subject));
  const reported = new Set(
    inGroup.filter(({ severity }) => severity !== 'note').map(({ at }) => at.site),
  );
  const isLeft = (subject: object, site?: Site): boolean =>
    !explained.has(subject) && !(site && reported.has(site));
  const crashed = [...earlier, ...inGroup]
    .filter(({ isCrash }) => isCrash)
    .map(({ at }) => at.process);
  return {
    ...context,
    calls: context.calls.filter((each) => isLeft(each, each.call.site)),
    // A crash needs its explanation, whatever else is wrong at its site.
    layouts: context.layouts.filter((each) =>
      isLeft(each, each.failure ? undefined : each.layout.site),
    ),
    faults: context.faults.filter((each) => isLeft(each)),
    crashes: context.crashes.filter(({ process }) => !crashed.includes(process)),
  };
}
