import type { Diagnosis, Live } from './engine-messages';
import type { Pictures } from './pictures';
import type { Place } from './report';
import type { GpuChoices, TileFocus, TileSubject } from './tiles';

export type ToWebview =
  | { type: 'diagnosis'; diagnosis: Diagnosis; gpus: GpuChoices; opening?: TileFocus | undefined }
  | (Live & { type: 'history' })
  /** The tile views alone, with no run behind them. */
  | { type: 'tiles'; subject: TileSubject; gpus: GpuChoices }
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
  | { type: 'copy'; text: string }
  | { type: 'reveal'; place: Place }
  | { type: 'explain-finding'; index: number };
