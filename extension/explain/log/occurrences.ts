/** Finds each occurrence of an error in a log, with its traceback and surrounding text. */
import { EXCEPTION, type Frame, isUsers, type Proximity, proximityOf } from './frames';
import { logLineAt, offsetAfter, type Stream } from './streams';
import { type Traceback, tracebackAt } from './traceback';

/** All its text has single spaces and no line breaks. */
export interface Occurrence extends Traceback {
  match: RegExpExecArray;
  /** From the match on. It may run past the end of the error. */
  message: string;
  /** What came before, where the warnings are. */
  earlier: string;
  /** The forward operation's frames if they are known, or else the error's. */
  site: Frame[];
  proximity: Proximity;
  /** It is quoted in a warning, so the run went on. */
  isWarning: boolean;
  /** It is part of another sentence, with neither an exception's name nor a traceback. */
  isQuoted: boolean;
  logLine: number;
  ranks: number[];
}

const LOOK_BACK = 100_000;
const LOOK_AHEAD = 30_000;
/** Occurrences as close as this are one message, written by several ranks at once. */
const TOGETHER = 1000;
const IN_SOURCE = /raise [\w.]+\( ?f?["']$/;
const IN_WARNING = /Warning: (?:(?!Error: ).)*$/;

/** In log order. The same message from the same line of code counts once. */
export function occurrencesOf(signature: RegExp, streams: Stream[]): Occurrence[] {
  const unlabelled = streams.find(({ writer }) => !writer);
  const all = streams
    .flatMap((stream) => occurrencesIn(signature, stream, unlabelled))
    .sort((a, b) => a.logLine - b.logLine);
  // A summary, or an exception that wraps another, repeats the words with no frames of its own.
  const traced = all.toSorted((a, b) => tracebackRank(b) - tracebackRank(a));
  const byWords = new Map<string, Occurrence>();
  const byPlace = new Map<string, Occurrence>();
  for (const occurrence of traced) {
    const [words, place] = [occurrence.match[0], occurrence.site.findLast(isUsers)];
    const key = `${words} ${place?.file ?? ''} ${place?.line ?? ''}`;
    const isWeaker = tracebackRank(occurrence) < tracebackRank(byWords.get(words) ?? occurrence);
    const same = isWeaker ? byWords.get(words) : byPlace.get(key);
    if (same) same.ranks.push(...occurrence.ranks);
    else byPlace.set(key, occurrence);
    if (!byWords.has(words)) byWords.set(words, occurrence);
  }
  return [...byPlace.values()].sort((a, b) => a.logLine - b.logLine);
}

function tracebackRank({ forward, frames }: Occurrence): number {
  return forward ? 3 : frames.some(isUsers) ? 2 : Math.min(frames.length, 1);
}

/** With more matches than this, only the first and last ones are read. */
const MAX_READ = 100;

function occurrencesIn(signature: RegExp, stream: Stream, unlabelled?: Stream): Occurrence[] {
  const { text, flat, rank } = stream;
  const matches = [...flat.matchAll(new RegExp(signature, 'g'))].filter(
    ({ index }) => !IN_SOURCE.test(flat.slice(Math.max(0, index - 60), index)),
  );
  return matches.flatMap((match, at) => {
    if (at >= MAX_READ / 2 && at < matches.length - MAX_READ / 2) return [];
    const { index } = match;
    const start = Math.max(index - LOOK_BACK, at > 0 ? matches[at - 1].index : 0);
    const next = matches.slice(at + 1, at + MAX_READ).find((each) => each.index > index + TOGETHER);
    const end = Math.min(index + LOOK_AHEAD, next?.index ?? Infinity);
    const logLine = logLineAt(stream, index);
    // PyTorch labels a traceback with its rank, but not the warnings before it.
    const warnings = unlabelled && unlabelled !== stream ? textUpTo(unlabelled, logLine) : '';
    const before = text.slice(start, index);
    const traceback = tracebackAt(before, text.slice(index, end), warnings);
    const site = traceback.forward?.frames ?? traceback.frames;
    return {
      match,
      site,
      logLine,
      ...traceback,
      message: flat.slice(index, end).split('Traceback (most recent', 1)[0],
      earlier: `${warnings.replaceAll('\n', ' ')} ${flat.slice(start, index)}`,
      proximity: proximityOf(site),
      isWarning: IN_WARNING.test(before.slice(-200)),
      isQuoted: site.length === 0 && isInSentence(before.slice(-200), match[0]),
      ranks: rank === undefined ? [] : [rank],
    };
  });
}

function isInSentence(lead: string, words: string): boolean {
  return /\w.*$/.test(lead) && !new RegExp(EXCEPTION, 'm').test(lead + words);
}

function textUpTo(stream: Stream, logLine: number): string {
  const end = offsetAfter(stream, logLine);
  return stream.text.slice(Math.max(0, end - LOOK_BACK), end);
}
