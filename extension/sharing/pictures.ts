/** Which pictures go into an HTML report, which has no engine to draw more. */
import { keptHeadAt } from '../common/kept-heads';
import { pictureKey } from '../common/shared-report';
import type { EngineClient } from '../engine/client';
import { BACKENDS } from '../model/backend-choice';
import { powerOfTwo } from '../model/multiples';
import type { Diagnosis } from '../protocol/engine-messages';
import type { HeadRequest, KeptCall } from '../protocol/heatmap';
import type { Binned, Pictures } from '../protocol/pictures';
import type { SharedReport } from '../protocol/shared-report';
import type { Opening } from '../protocol/webview-messages';

const MAX_HEADS = 24;
const MAX_MAPS = 16;
const MAX_LAYOUTS = 200;
/** The limit on uncompressed JSON. The first head is always included. */
const MAX_BYTES = 24 * 2 ** 20;
/** The same resolution as the panel's. */
const TILES_A_SIDE = 256;

export async function drawPictures(
  { report, overview, source }: Diagnosis,
  engine: () => EngineClient,
  opening: Opening = {},
): Promise<SharedReport['pictures']> {
  const pictures: SharedReport['pictures'] = {};
  let bytes = 0;
  const draw = async <P extends Exclude<keyof Pictures, 'workgroups'>>(
    kind: P,
    request: Pictures[P]['request'],
  ): Promise<void> => {
    const picture = await engine().request(kind, { ...request, source } as never);
    pictures[pictureKey(kind, request)] = picture;
    bytes += JSON.stringify(picture).length;
  };
  const blamed = report.findings.flatMap(({ evidence }) => evidence.layout?.id ?? []);
  const layouts = new Set([...blamed, ...overview.layouts.map(({ id }) => id)]);
  const heads = headsByInterest({ report, overview }, opening).slice(0, MAX_HEADS);
  const { movedFirst } = report.heads ?? {};
  const wanted = [
    ...report.findings.map(({ evidence }) => evidence.step),
    ...[opening.step, movedFirst?.before.step, movedFirst?.after.step].flatMap(
      (step) => step ?? [],
    ),
  ];
  const shownSites = [opening.cell?.site, ...heads.map(({ kept }) => kept.site)];
  const isShown = (sites: number[]): number =>
    Number(sites.some((site) => shownSites.includes(site)));
  const maps = (overview.maps ?? []).toSorted((a, b) => isShown(b) - isShown(a));
  for (const sites of maps.slice(0, MAX_MAPS))
    if (bytes < MAX_BYTES / 2) await draw('readings', { sites, wanted });
  for (const [at, { kept, request }] of heads.entries()) {
    if (bytes > MAX_BYTES) break;
    if (kept.hasBackward || kept.hasOutput) await draw('gradients', request);
    await draw('matrix', {
      ...request,
      view: { queries: whole(kept.queries), keys: whole(kept.keys) },
    });
    for (const backend of at === 0 ? BACKENDS : [kept.backend])
      await draw('rebuilt', { ...request, backend });
  }
  for (const layout of [...layouts].slice(0, MAX_LAYOUTS)) await draw('layout', { layout });
  return pictures;
}

function whole(end: number): Binned {
  return { start: 0, end, bin: Math.max(1, powerOfTwo(end / TILES_A_SIDE)) };
}

/** The heads that the views open on, then every call's worst, then the first call's others. */
function headsByInterest(
  { report, overview }: Diagnosis,
  opening: Opening,
): { kept: KeptCall; request: HeadRequest }[] {
  const { calls, focus, tilings } = overview;
  const among = (ids: (number | undefined)[]): KeptCall[] =>
    ids.flatMap((id) => calls.find(({ call }) => call === id) ?? []);
  const shown = [
    ...among([focus, ...report.findings.map(({ evidence }) => evidence.call)]),
    ...calls.filter(({ state }) => state === 'wrong' || state === 'nonfinite').slice(0, 1),
    ...calls.filter(({ hasBackward }) => hasBackward).slice(0, 1),
  ];
  const worstOf = (kept: KeptCall): [KeptCall, number, number] => [
    kept,
    kept.worst.sample,
    kept.worst.head,
  ];
  const { movedFirst, largest } = report.heads ?? {};
  const cell = opening.cell ?? movedFirst ?? largest;
  const ofCell = cell && keptHeadAt(calls, cell, opening.step);
  const all = [
    ...among([opening.call]).map((kept) => {
      const { sample, head } = opening.head ?? kept.worst;
      return [kept, sample, head] as const;
    }),
    ...shown.map(worstOf),
    ...(ofCell ? [[ofCell.call, ofCell.head.sample, ofCell.head.head] as const] : []),
    ...shown.flatMap((kept) =>
      kept.spot ? [[kept, kept.spot.sample, kept.spot.head] as const] : [],
    ),
    ...among(tilings.map(({ kept }) => kept)).map((kept) => [kept, 0, 0] as const),
    ...calls.map(worstOf),
    ...shown
      .slice(0, 1)
      .flatMap((kept) =>
        Array.from(
          { length: Math.min(MAX_HEADS, kept.samples * kept.heads) },
          (_, at) => [kept, Math.floor(at / kept.heads), at % kept.heads] as const,
        ),
      ),
  ].map(([kept, sample, head]) => ({ kept, request: { call: kept.call, sample, head } }));
  return [...new Map(all.map((each) => [JSON.stringify(each.request), each])).values()];
}
