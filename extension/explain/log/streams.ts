/** Splits a log by process, and removes labels, boxes and indentation. */
import { cuttingWidthsOf, linesIn } from './lines';
import { labelled, TIMESTAMP } from './prefixes';

export interface Stream {
  writer: string;
  rank: number | undefined;
  text: string;
  /** `text` with spaces for its line breaks, so that wrapping and joining change nothing. */
  flat: string;
  /** For each line of `text`: where it starts, and its line in the log. */
  starts: number[];
  logLines: number[];
}

type Draft = Pick<Stream, 'writer' | 'rank' | 'logLines'> & { lines: string[]; isOpen?: boolean };

/** rich folds a path that fills its box. */
const FOLDED_PATH = /^\s*│ [^\s│]{30,} │\s*$/;
const BOX = /[│╭╮╰╯─]+|```/g;
const QUOTE = /^>(?: ?>)* ?/;

/** One way to read the log, or two if its lines may be hard-wrapped. The likelier is first. */
export function readingsOf(logLines: string[]): Stream[][] {
  return cuttingWidthsOf(logLines).map((width) => streamsOf(logLines, width));
}

function streamsOf(logLines: string[], cutAt: number): Stream[] {
  const drafts = new Map<string, Draft>();
  for (let at = 0; at < logLines.length; at++) {
    const first = at;
    while (cutAt > 0 && logLines[at].length === cutAt && at + 1 < logLines.length) at++;
    const joined = logLines.slice(first, at + 1).join('');
    // A lone > is pytest's mark on the failing line.
    const isQuoted = [first - 1, at + 1].some((each) => logLines[each]?.startsWith('>'));
    for (const line of linesIn(isQuoted ? joined.replace(QUOTE, '') : joined)) {
      const { text, writer, rank } = labelled(line);
      const draft = drafts.get(writer) ?? { writer, rank, lines: [], logLines: [] };
      drafts.set(writer, draft);
      append(draft, text, first + 1);
    }
  }
  return [...drafts.values()].map(finished);
}

function append(draft: Draft, raw: string, logLine: number): void {
  const { lines, logLines, isOpen } = draft;
  const text = raw
    .replace(BOX, ' ')
    .replace(TIMESTAMP, ' ')
    .replace(/\s{2,}|[^\S ]/g, ' ')
    .trim();
  draft.isOpen = FOLDED_PATH.test(raw);
  if (isOpen) lines[lines.length - 1] += text;
  // Ranks with no labels often write the same line together.
  else if (text && text !== lines.at(-1)) {
    lines.push(text);
    logLines.push(logLine);
  }
}

function finished({ writer, rank, lines, logLines }: Draft): Stream {
  let end = 0;
  const starts = lines.map(({ length }) => (end += length + 1) - length - 1);
  return { writer, rank, text: lines.join('\n'), flat: lines.join(' '), starts, logLines };
}

export function logLineAt({ starts, logLines }: Stream, offset: number): number {
  return logLines[countUpTo(starts, offset) - 1];
}

/** Where the stream had got to by the end of that line of the log. */
export function offsetAfter({ starts, logLines, text }: Stream, logLine: number): number {
  return starts.at(countUpTo(logLines, logLine)) ?? text.length;
}

function countUpTo(ascending: number[], most: number): number {
  let [low, high] = [0, ascending.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ascending[middle] <= most) low = middle + 1;
    else high = middle;
  }
  return low;
}
