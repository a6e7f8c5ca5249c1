/** The answers that record-choices.ts got from the releases, and how the rules compare with them. */
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { chooseTiles } from '../../extension/model/tiles/choice';
import { shorthandOf } from '../../extension/model/tiles/sides';
import { type Choice, DIRECTIONS, type TileCall } from '../../extension/model/tiles/types';
import type { Question } from './choice-questions';

/**
 * "raises ValueError", or the kernel and its candidates: "main 128x64/3/4 !64x8/3/4". The mark is
 * on those that Triton fails to compile.
 */
export type Answer = string;

export interface Recorded extends Question {
  seed: number;
  forward: Answer;
  backward: Answer;
}

/** From "sm_80 bf16 128 128" to "2.5.1=128x64/3/8,64x128x128x64/3/8 2.7.1=…", by what changed. */
export type RecordedDefaults = Record<string, string>;

export const recordedFile = (name: string): string => join(import.meta.dirname, 'recorded', name);

export function loadChoices(): Recorded[] {
  const file = recordedFile('choices.jsonl');
  if (!existsSync(file)) return [];
  const lines = readFileSync(file, 'utf8').trim().split('\n');
  return lines.map((line) => JSON.parse(line) as Recorded);
}

export function saveChoices(all: Recorded[]): void {
  const lines = all.map((each) => `${JSON.stringify(each)}\n`);
  writeFileSync(recordedFile('choices.jsonl'), lines.join(''));
}

export const askedCall = ({ call, pasted }: Question): TileCall =>
  pasted ? { ...call, options: pasted.options } : call;

const sorted = (tiles: string[]): string => [...new Set(tiles)].sort().join(' ');

/** What the autotuner is left with. Before 2.10 one failed compile ends it, which was only read. */
function usable(answer: Answer, torch = ''): string {
  const [kernel, ...tiles] = answer.split(' ');
  const compiled = tiles.filter((each) => !each.startsWith('!'));
  const stopsEarly = Number(torch.split('.')[1]) < 10 && compiled.length < tiles.length;
  const hasNone = kernel === 'raises' || compiled.length === 0 || stopsEarly;
  return hasNone ? 'none' : `${kernel} ${sorted(compiled)}`;
}

function agrees(choice: Choice, answer: Answer, torch: string | undefined): boolean {
  const real = usable(answer, torch);
  if ('candidates' in choice) {
    const tiles = sorted(choice.candidates.map(shorthandOf));
    return real === `${choice.isDecoding ? 'decoding' : 'main'} ${tiles}`;
  }
  // Where we say that the release does not check a rule, it must hand those tiles to Triton.
  if (choice.refusal.isUnchecked)
    return !!choice.tiles && answer.split(/ !?/).includes(shorthandOf(choice.tiles));
  return real === 'none';
}

export function disagreementsWith(recorded: Recorded): string[] {
  const call = askedCall(recorded);
  const forward = chooseTiles(call, recorded.target, 'forward');
  return DIRECTIONS.flatMap((direction) => {
    const choice = chooseTiles(call, recorded.target, direction);
    if (agrees(choice, recorded[direction], call.torch)) return [];
    // A user never reaches backward when forward's lowering refuses the call. The harness does.
    const isSameRule =
      'refusal' in choice && 'refusal' in forward && choice.refusal.rule === forward.refusal.rule;
    if (direction === 'backward' && isSameRule && recorded.forward === 'raises NotImplementedError')
      return [];
    const ours = 'refusal' in choice ? choice.refusal.rule : choice.candidates.map(shorthandOf);
    const question = `${recorded.target} ${JSON.stringify(call)}`;
    return `${direction} of ${question}\n  real: ${recorded[direction]}\n  ours: ${String(ours)}`;
  });
}
