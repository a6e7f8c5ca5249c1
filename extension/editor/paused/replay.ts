/** Replays an attention call from its tensors in a paused program. */
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import * as vscode from 'vscode';
import { readTensors } from '../captures/reading';
import type { Services } from '../feature';
import type { Result } from '../results/result';
import { type ChosenCall, chooseCall } from './choose-call';
import type { PausedFrame } from './frame';
import { pausedLine, type PausedLine } from './line';
import { Questions, type SavedCall } from './questions';

const FILES_KEPT = 5;

export async function replayAt(
  services: Services,
  frame: PausedFrame,
): Promise<Result | undefined> {
  const questions = new Questions(services.engines.dist, frame);
  const line = await pausedLine(frame);
  const call = await callAt(line, questions);
  if (!call) return undefined;
  const folder = newFolderIn(join(services.engines.store, '..', 'paused'));
  const name = line ? `${basename(line.place.file)} line ${line.place.line}` : 'attention';
  const file = join(folder, `${name.replace(/[^\p{L}\p{N}_. -]/gu, ' ')}.safetensors`);
  const { hasDropout, hasLearnedMask, autocast, ...options } = await questions
    .saveCall(file, call.expressions, call.axes)
    .catch((error: unknown) => {
      rmSync(folder, { recursive: true, force: true });
      throw error;
    });
  return readTensors(services, vscode.Uri.file(file), {
    ...call.options,
    ...options,
    location: line?.place,
    // A file cannot say that a bias is learned, and so it might be taken for a faulty mask.
    isAsCalled: call.options.isAsCalled && !hasLearnedMask,
    notes: notesOn({ hasDropout, autocast }),
  });
}

async function callAt(
  line: PausedLine | undefined,
  questions: Questions,
): Promise<ChosenCall | undefined> {
  const { callArgumentsOn } = await import('../../fixes/call-arguments');
  const written = line && callArgumentsOn(line.source, line.place.line);
  if (written && 'expressions' in written)
    return { ...written, options: { corner: written.corner, isAsCalled: true } };
  const why = written
    ? `The line's call was not taken, since ${written.declined}`
    : 'The paused line does not call scaled_dot_product_attention or flash_attn_func';
  return chooseCall(await questions.variables(), why);
}

function notesOn({ hasDropout, autocast }: SavedCall): string[] {
  return [
    "These are the paused program's q, k and v, with a random grad_output. Its own kernel was not run, so no result of it was compared.",
    ...(hasDropout ? ['The replay leaves out the dropout.'] : []),
    ...(autocast ? [`Autocast was on, so the tensors were cast to ${autocast}.`] : []),
  ];
}

/** Removes the oldest, since a call's tensors can be large. */
function newFolderIn(store: string): string {
  mkdirSync(store, { recursive: true, mode: 0o700 });
  for (const old of readdirSync(store)
    .sort()
    .slice(0, 1 - FILES_KEPT))
    rmSync(join(store, old), { recursive: true, force: true });
  return mkdtempSync(join(store, `${Date.now()}-`));
}
