/** What a tab of the panel is, and what it is given. */
import type { JSX } from 'preact';
import type { Parameter } from '../extension/model/kernel-input';
import type { Diagnosis } from '../extension/protocol/engine-messages';
import type { HeadRequest, KeptCall, Overview } from '../extension/protocol/heatmap';
import type { Evidence, Finding, Report } from '../extension/protocol/report';
import type { GpuChoices } from '../extension/protocol/tiles';
import type { HeadPictureKind, MapCell, MapMeasure } from '../extension/protocol/webview-messages';
import type { Region } from './matrix/viewport';
import type { TileState } from './tiles/state';

export interface ViewProps extends Pick<Diagnosis, 'report' | 'overview'> {
  gpus: GpuChoices;
  selection: Selection;
  select: (change: Partial<Selection>) => void;
}

/** Listed in views.tsx. */
export interface View {
  id: string;
  title: string;
  isAvailable: (overview: Overview, report: Report) => boolean;
  /** Whether the panel should open on it for a finding with this evidence. */
  shows?: (evidence: Partial<Evidence>) => boolean;
  Component: (props: ViewProps) => JSX.Element | null;
}

export interface Selection {
  view: string;
  /** The finding that the user asked to see. */
  finding: Finding | undefined;
  site: number;
  call: KeptCall | undefined;
  /** In the heatmap. It counts only while its call is the chosen one. */
  head: HeadRequest | undefined;
  picture: HeadPictureKind | undefined;
  /** In the map. With no step, it shows the latest. */
  cell: MapCell | undefined;
  measure: MapMeasure;
  step: number | undefined;
  layout: number | undefined;
  tiles: TileState | undefined;
  ownKernel: number;
  /** A tile to open the matrix on. */
  region: Region | undefined;
  /** In a kernel's sweep: the input to show, and the parameters across and down its map. */
  input: number;
  mapAxes: [Parameter, Parameter] | undefined;
}
