/** Caches the captures that the panels draw from. */
import { resolve } from 'node:path';
import type { Capture } from '../../capture/capture';
import { readCapture } from '../../capture/folder';
import type { Source } from '../../protocol/engine-messages';
import type { Place } from '../../protocol/report';
import { sweepAsCapture } from '../kernel-tests/sweep-folder';
import { openTensorFile } from '../replay';
import { findSources } from './sources';

/** Enough for one result and the two runs of a comparison. */
const MAX_OPEN = 3;

export class OpenCaptures {
  /** Kept as it was diagnosed: rereading a growing capture would renumber its calls. */
  private diagnosed: Capture | undefined;
  /** The latest used is last. */
  private readonly recent = new Map<string, Capture>();

  /** As it is on the disk now, with its sources found again under `roots`. */
  read(folder: string, roots: string[]): { capture: Capture; edited: Place[] } {
    const capture = readCapture(resolve(folder));
    const edited = findSources(capture, roots);
    return { capture: this.remember({ capture: capture.path }, capture), edited };
  }

  noteDiagnosed(capture: Capture): void {
    this.diagnosed = capture;
  }

  of(source: Source): Capture {
    if ('capture' in source && source.capture === this.diagnosed?.path) return this.diagnosed;
    const known = this.recent.get(JSON.stringify(source));
    const open = (): Capture => {
      if ('sweep' in source) return sweepAsCapture(source.sweep);
      return 'file' in source ? openTensorFile(source).capture : readCapture(source.capture);
    };
    return this.remember(source, known ?? open());
  }

  private remember(source: Source, capture: Capture): Capture {
    const key = JSON.stringify(source);
    this.recent.delete(key);
    this.recent.set(key, capture);
    for (const old of [...this.recent.keys()].slice(0, -MAX_OPEN)) this.recent.delete(old);
    return capture;
  }
}
