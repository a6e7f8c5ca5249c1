/** What the coverage says of the run as a whole. */
import type { Capture } from '../../capture/capture';
import { formatError } from '../../model/format';
import { groupBy } from '../../model/group-by';
import { TENSOR_NAMES } from '../../text/names';
import { nameOf } from '../read/places';
import { describeRanks, unrecordedRanksOf } from '../replay/ranks';
import { compiledNotes } from './compiled';
import { wasKilledWhileStopping } from './ending';
import type { Judgement } from './findings';
import { describeMissingNames } from './missing-names';

export function notesOn(capture: Capture, { ignored, excused }: Judgement): string[] {
  const { processes } = capture;
  const notes = ignored.map(
    ({ code, line }) => `A ${code} finding on line ${line} is silenced by a comment.`,
  );
  notes.push(
    ...describeMissingNames(capture),
    ...compiledNotes(capture),
    ...replacementNotes(capture),
  );
  if (capture.calls.length > 0 && processes.some(({ isWatched }) => isWatched)) {
    notes.push(
      'In every step, these sites were watched for NaN, Inf and growing scores. Gradients were compared in the first steps, after scores had doubled, and after five skipped steps.',
    );
  }
  const unrecorded = unrecordedRanksOf(capture);
  if (unrecorded.length > 0) {
    notes.push(
      `The capture has nothing from ${describeRanks(unrecorded)}. Put it on a disk that the nodes share, and start each node with the probe.`,
    );
  }
  if (wasKilledWhileStopping(capture))
    notes.push('The script was killed before it had exited, so a save may be cut short.');
  if (processes.some(({ isRetraced }) => isRetraced))
    notes.push("To find the line, the failing step's model was run once more, traced.");
  const caught = processes.find(
    (process) => process.backwardException && !process.exception,
  )?.backwardException;
  if (caught) notes.push(`A backward pass raised ${caught.type}, which the script caught.`);
  for (const { callsCountedTo } of processes.filter((each) => each.callsCountedTo).slice(0, 1))
    notes.push(`Calls were counted only in the first ${callsCountedTo ?? 0} steps.`);
  for (const { call, role, step, replay } of excused.slice(0, 1)) {
    notes.push(
      `${nameOf(call.site)}: ${TENSOR_NAMES[role]} is off by ${formatError(replay?.error ?? NaN)} at step ${step}, which the rounding of its scores can explain.`,
    );
  }
  return notes;
}

function replacementNotes({ processes }: Capture): string[] {
  const trials = processes.flatMap(({ replacements = [] }) => replacements);
  return [...groupBy(trials, ({ name }) => name)].flatMap(([name, own]) => {
    if (own.some(({ argument }) => argument)) return [];
    const difference = own.reduce((most, each) => Math.max(most, each.difference ?? 0), 0);
    const untried = own.find(({ isUntried }) => isUntried);
    return [
      difference > 0 &&
        `${name} differs from PyTorch's by up to ${formatError(difference)} on random inputs. No ignored argument was found to explain that, so it is taken as meant.`,
      untried !== undefined &&
        `${name} could not be compared with PyTorch's at step ${untried.step}, so it may ignore an argument.`,
    ].filter((note) => note !== false);
  });
}
