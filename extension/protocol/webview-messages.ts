import type { Diagnosis } from './engine-messages';
import type { HeadPicture, HeadRequest } from './heatmap';

export type ToWebview =
  | { type: 'diagnosis'; diagnosis: Diagnosis }
  | { type: 'head'; picture: HeadPicture }
  | { type: 'head-failed'; request: HeadRequest; message: string };

export type FromWebview =
  | { type: 'ready' }
  | { type: 'get-head'; request: HeadRequest }
  | { type: 'reveal-finding'; index: number };
