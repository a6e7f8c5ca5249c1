import type { HeadMeasure } from '../model/head-health';
import type { HeadIndex } from '../model/heads';
import type { ComparedRuns } from './comparison';
import type { Diagnosis, Live } from './engine-messages';
import type { Explanation } from './explanation';
import type { TensorReading } from './paused';
import type { Pictures } from './pictures';
import type { FindingCode, Place, TileFocus } from './report';
import type { GpuChoices, TileSubject } from './tiles';

/** What a result's panel opens on, in place of its first finding. */
export interface Opening {
  /** An index into the report's findings. */
  finding?: number;
  site?: number;
  call?: number;
  tiles?: TileFocus;
  /** The id of a view in webview/views.tsx. */
  view?: string;
  /** In `call`, as the heatmap counts. */
  head?: HeadIndex;
  picture?: HeadPictureKind;
  /** In the map. */
  cell?: MapCell;
  measure?: MapMeasure;
  step?: number;
}

export type HeadPictureKind = 'gradients' | 'matrix';
export type MapMeasure = HeadMeasure | 'error';

/** The head is counted as the script does. */
export interface MapCell {
  site: number;
  head: number;
}

/** A finding's edit, in the unified format. */
export interface FixDiff {
  title: string;
  diff: string;
}

export interface PageButton {
  /** The name of the action that a click sends. */
  name: string;
  text: string;
  title: string;
  /** The index of the finding whose card shows this button. */
  finding?: number;
}

/** The parts of a result that can change while it is shown. */
export interface ResultStatus {
  /** Why the result may be out of date. */
  notice?: string;
  buttons: PageButton[];
  /** By the index of a finding. */
  diffs?: Partial<Record<number, FixDiff>>;
}

/** What a panel can show. webview/main.tsx has the component for each. */
export type Content =
  | {
      type: 'diagnosis';
      diagnosis: Diagnosis;
      gpus: GpuChoices;
      opening?: Opening;
      status: ResultStatus;
    }
  | ({ type: 'comparison' } & ComparedRuns)
  /** `files` pairs the paths in the log with those that were found here. */
  | { type: 'explanation'; explanation: Explanation; files: [string, string][]; gpus: GpuChoices }
  | { type: 'tensor'; reading: TensorReading }
  /** The tile views alone, with no run behind them. */
  | { type: 'tiles'; subject: TileSubject; gpus: GpuChoices };

export type ToWebview =
  | Content
  | (Live & { type: 'history' })
  /** Answers `read-tensor`. */
  | { type: 'tensor-read'; reading?: TensorReading; failure?: string }
  | { type: 'status'; status: ResultStatus }
  | { type: 'picture'; id: number; picture: Pictures[keyof Pictures]['picture'] }
  | { type: 'picture-failed'; id: number; message: string };

export type FromWebview =
  | { type: 'ready' }
  | {
      type: 'get-picture';
      id: number;
      kind: keyof Pictures;
      request: Pictures[keyof Pictures]['request'];
    }
  /** The user has turned the page to this. */
  | { type: 'looking'; at: Opening }
  /** Reads the page's tensor again, with the matrix that has the index `at`. */
  | { type: 'read-tensor'; at?: number[] }
  | { type: 'copy'; text: string }
  | { type: 'reveal'; place: Place }
  | { type: 'open-docs'; code: FindingCode }
  /** One of the page's own actions. */
  | { type: 'action'; name: string };
