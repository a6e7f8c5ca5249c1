/** What the views are looking at. They share it, so that it stays from tab to tab. */
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { Evidence, TileFocus } from '../extension/protocol/report';
import type { GpuChoices } from '../extension/protocol/tiles';
import type { Opening } from '../extension/protocol/webview-messages';
import { stateFor, type TileState } from './tiles/state';
import type { Selection, View } from './view';

export function selectionFor(
  opening: Opening,
  diagnosis: Diagnosis,
  gpus: GpuChoices,
  views: View[],
): Selection {
  const { report, overview } = diagnosis;
  const isElsewhere = (opening.site ?? opening.call ?? opening.tiles) !== undefined;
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
  const view =
    available.find(({ id }) => id === opening.view) ??
    available.find(({ shows }) => shows?.(evidence)) ??
    available[0];
  const input = evidence.call ?? 0;
  const inModule = report.calls.find(({ module }) => module === evidence.module);
  return {
    view: view.id,
    finding,
    call: overview.sweep ? calls.find((kept) => kept.call === input) : call,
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
