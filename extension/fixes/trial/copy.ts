/** A file with an edit made in it, and the request that runs the script with that copy. */
import { structuredPatch } from 'diff';
import type { CheckRequest } from '../../protocol/check-request';
import type { Finding, Place } from '../../protocol/report';
import { lineMap } from '../line-map';

export interface Copy {
  /** What the edit does. */
  title: string;
  /** As the report spells it. */
  file: string;
  original: string;
  edited: string;
}

const CONTEXT_LINES = 2;
/** How far a trial goes past the step at which a watch found the fault. */
const STEPS_PAST_FAULT = 50;

/** The same run again. Trials have a store of their own, so that they evict no user's capture. */
export function trialRequest(
  request: CheckRequest,
  { evidence }: Finding,
  { file, edited }: Copy,
  store: string,
): CheckRequest {
  // A watch cannot set writes aside, so its trial is a check, which needs an end.
  const asCheck: Partial<CheckRequest> = {
    watch: false,
    compile: request.compile ?? 'keep',
    steps: evidence.step + STEPS_PAST_FAULT,
  };
  return {
    ...request,
    ...(request.watch && asCheck),
    copies: { [file]: edited },
    destination: { store },
  };
}

export function diffOf({ file, original, edited }: Copy, context = CONTEXT_LINES): string {
  const [before, after] = [original, edited].map((text) => text.replaceAll('\r\n', '\n'));
  const { hunks } = structuredPatch(file, file, before, after, '', '', { context });
  const lines = hunks.flatMap((hunk) => [
    `@@ -${hunk.oldStart},${hunk.oldLines} +${hunk.newStart},${hunk.newLines} @@`,
    ...hunk.lines,
  ]);
  return [`--- ${file}`, `+++ ${file}`, ...lines, ''].join('\n');
}

export type PlaceTest = (before: Place, after: Place) => boolean;

/** Tests whether a place in the first run is a place in the trial, whose lines may have moved. */
export function samePlaceIn({ file, original, edited }: Copy): PlaceTest {
  const [forward, backward] = [lineMap(original, edited), lineMap(edited, original)];
  return (before, after) => {
    if (before.file !== after.file) return false;
    if (before.file !== file) return before.line === after.line;
    const { line, isEdited } = forward(before.line);
    return line === after.line || (isEdited && backward(after.line).isEdited);
  };
}
