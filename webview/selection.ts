/** What the views are looking at. They share it, so that it stays from tab to tab. */
import { keptHeadAt } from '../extension/common/kept-heads';
import { inScript } from '../extension/model/heads';
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { KeptCall } from '../extension/protocol/heatmap';
import type { Evidence, Finding, TileFocus } from '../extension/protocol/report';
import type { GpuChoices } from '../extension/protocol/tiles';
import type { MapCell, Opening } from '../extension/protocol/webview-messages';
import { placeOnMap } from './map/cells';
import { stateFor, type TileState } from './tiles/state';
import type { Selection, View } from './view';

export function selectionFor(
  opening: Opening,
  diagnosis: Diagnosis,
  gpus: GpuChoices,
  views: View[],
): Selection {
  const { report, overview } = diagnosis;
  const isElsewhere = (opening.site ?? opening.call ?? opening.tiles ?? opening.cell) !== undefined;
  const finding = report.findings.at(opening.finding ?? (isElsewhere ? Infinity : 0));
  const evidence: Partial<Evidence> = finding?.evidence ?? { tiles: opening.tiles };
  const atItsWorst = finding && finding === report.findings.at(0) ? overview.focus : undefined;
  const calls = overview.calls.filter(({ site }) => site === (opening.site ?? site));
  const call =
    calls.find((kept) => kept.call === (opening.call ?? atItsWorst ?? evidence.call)) ??
    calls.find(({ state }) => state === 'wrong' || state === 'nonfinite') ??
    calls.find(({ hasBackward }) => hasBackward) ??
    calls.at(0);
  const available = views.filter(({ isAvailable }) => isAvailable(overview, report));
  const showing = available.find(({ shows }) => shows?.(evidence))?.id;
  const hasLayers = overview.maps?.some(({ length }) => length > 1);
  // A fault that has a view of its own opens there. One in a head opens on the map, if there is one.
  const isOnMap =
    (showing === undefined || (showing === 'heatmap' && opening.finding === undefined)) &&
    (hasLayers || report.coverage.stoppedAt === 'running');
  const wanted = [opening.view, isOnMap ? 'model' : showing, overview.sweep ? 'map' : 'heatmap'];
  const [view] = wanted.flatMap((id) => available.filter((each) => each.id === id));
  const cell = opening.cell ?? firstCellOf(diagnosis, finding, call, opening.site);
  const ofCell =
    cell && !finding && opening.call === undefined
      ? keptHeadAt(calls, cell, opening.step)
      : undefined;
  const shown =
    ofCell && call?.state !== 'wrong' && call?.state !== 'nonfinite'
      ? ofCell
      : { call, head: opening.head };
  const isLive = report.coverage.stoppedAt === 'running';
  const input = evidence.call ?? 0;
  const inModule = report.calls.find(({ module }) => module === evidence.module);
  return {
    view: view.id,
    finding,
    call: overview.sweep ? calls.find((kept) => kept.call === input) : shown.call,
    head: shown.call && shown.head && { call: shown.call.call, ...shown.head },
    picture: opening.picture,
    cell,
    measure:
      opening.measure ??
      (call?.state === 'wrong' && !report.heads?.movedFirst && finding?.code !== 'logit-range'
        ? 'error'
        : 'score'),
    step: (opening.cell ?? isLive) ? opening.step : finding && (call?.step ?? evidence.step),
    input,
    mapAxes: undefined,
    region: undefined,
    site: opening.site ?? inModule?.site ?? 0,
    layout: evidence.layout?.id,
    tiles: tileStateFor(
      evidence.tiles,
      diagnosis,
      gpus,
      !finding || finding.predicted !== undefined,
    ),
    ownKernel: evidence.tiles && 'ownKernel' in evidence.tiles ? evidence.tiles.ownKernel : 0,
  };
}

/** The head that a finding names, else the one that moved first, else that with the largest score. */
function firstCellOf(
  diagnosis: Diagnosis,
  finding: Finding | undefined,
  call: KeptCall | undefined,
  site: number | undefined,
): MapCell | undefined {
  const { movedFirst, largest } = diagnosis.report.heads ?? {};
  const named = finding && finding.severity !== 'note' ? placeOnMap(finding, diagnosis) : undefined;
  if (named?.head !== undefined) return { site: named.site, head: named.head };
  const wanted = site ?? named?.site;
  const notable = [movedFirst, largest].find((each) => each && each.site === (wanted ?? each.site));
  if (notable) return { site: notable.site, head: notable.head };
  const head = call && call.site === wanted ? inScript(call.worst, call.cutAt).head : 0;
  return wanted === undefined ? undefined : { site: wanted, head };
}

/** What brings the panel back to this selection. */
export function openingOf(selection: Selection, { findings }: Diagnosis['report']): Opening {
  const { view, finding, call, head, picture, cell, measure, step } = selection;
  return {
    view,
    picture,
    cell,
    measure,
    step,
    finding: finding && findings.indexOf(finding),
    call: call?.call,
    head: head && head.call === call?.call ? { sample: head.sample, head: head.head } : undefined,
  };
}

/** A failure that really happened is shown on the GPU that it happened on. */
function tileStateFor(
  focus: TileFocus | undefined,
  { overview }: Diagnosis,
  { local }: GpuChoices,
  isPredicted: boolean,
): TileState | undefined {
  const { subject: at = 0, direction } = focus && 'subject' in focus ? focus : {};
  const subject = overview.tilings.at(at);
  const asked = isPredicted || !focus ? overview.gpu : undefined;
  return (
    subject && stateFor(subject, asked ?? subject.gpu ?? (focus ? undefined : local), direction)
  );
}
