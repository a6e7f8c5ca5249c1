/** What the coverage says of the run as a whole. */
import type { Capture, Process } from '../capture/capture';
import { formatError } from '../model/format';
import { TENSOR_NAMES } from '../protocol/heatmap';
import { describeOrigin } from './causes/trail';
import { compiledNotes } from './compiled';
import type { Judgement } from './findings';
import { poisoningOf } from './loss-scale';
import { nameOf } from './places';
import { describeRanks } from './ranks';

/** Gradients that went bad without passing through attention. */
export function describePoisoning(processes: Process[]): string | undefined {
  const poisoned = processes
    .flatMap((process) => ({ rank: process.rank, origin: poisoningOf(process) }))
    .flatMap(({ rank, origin }) => (origin ? [{ rank, origin }] : []))
    .sort((a, b) => a.origin.step - b.origin.step);
  const first = poisoned.at(0);
  const spoiled = processes.find((process) => process.spoiled)?.spoiled;
  if (!first && spoiled) {
    return `${spoiled.parameter ? `The weight ${spoiled.parameter}` : 'A weight'} holds NaN or Inf at the end of the run, though no attention call was seen with any. check traces gradients outside attention.`;
  }
  if (!first) {
    const step = processes.find(({ receivedAt }) => receivedAt !== undefined)?.receivedAt;
    return step === undefined
      ? undefined
      : `Gradients outside attention are not finite at step ${step}, and no rank here shows why.`;
  }
  const { step } = first.origin;
  const ranks = poisoned.flatMap(({ rank, origin }) => (origin.step === step ? (rank ?? []) : []));
  const where = ranks.length > 0 ? `, beginning on ${describeRanks(ranks)}` : '';
  return `Gradients outside attention are not finite at step ${step}${where}. ${describeOrigin(first.origin)}`;
}

export function notesOn(
  capture: Capture,
  { ignored, excused }: Judgement,
  poisoning: string | undefined,
): string[] {
  const { processes } = capture;
  const notes = ignored.map(
    ({ code, line }) => `A ${code} finding on line ${line} is silenced by a comment.`,
  );
  notes.push(...compiledNotes(capture));
  if (capture.calls.length > 0 && processes.some(({ isWatched }) => isWatched)) {
    notes.push(
      'In every step, these sites were watched for NaN, Inf and growing scores. Gradients were compared in the first steps, and after scores had doubled.',
    );
  }
  if (processes.some(({ isRetraced }) => isRetraced))
    notes.push("To find the line, the failing step's model was run once more, traced.");
  const caught = processes.find(
    (process) => process.backwardException && !process.exception,
  )?.backwardException;
  if (caught) notes.push(`A backward pass raised ${caught.type}, which the script caught.`);
  if (poisoning) notes.push(poisoning);
  for (const { call, role, step, replay } of excused.slice(0, 1)) {
    notes.push(
      `${nameOf(call.site)}: ${TENSOR_NAMES[role]} is off by ${formatError(replay?.error ?? NaN)} at step ${step}, which the rounding of its scores can explain.`,
    );
  }
  return notes;
}
