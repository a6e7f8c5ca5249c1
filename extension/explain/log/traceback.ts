/** Which frames belong to an error, from the text on either side of it. */
import { EXCEPTION, type Frame, framesIn } from './frames';

export interface Traceback {
  frames: Frame[];
  /** Anomaly mode's trace of the forward operation whose backward failed. */
  forward?: { node: string; frames: Frame[] };
}

const START = /Traceback\s\(most\srecent\scall\slast\)|(?<!_)_{3,}\s\S{1,300}\s_{3,}/;
/** The compiler's errors quote another after these words, which wrapping can put on a new line. */
const QUOTING = String.raw`(?:raised:|triton\sconfigs\.)\n`;
const ENDED = new RegExp(String.raw`(?<=^|\n)(?<!${QUOTING})${EXCEPTION}`, 'gm');
const ANY_EXCEPTION = new RegExp(String.raw`(?<!\S)${EXCEPTION}`);
const FORWARD = /Error\sdetected\sin\s([\w:]{1,200})\.\sTraceback\sof\sforward\scall/g;
const FORWARD_END = /\(Triggered\sinternally|Traceback\s\(most|Previous\scalculation/;
/** pytest prints the innermost frame's place after the error. */
const PYTEST_PLACE = /(?<!\S)\S{1,400}\.py:\d+:\s\w+Error\b(?!:)/;
/** Between the innermost frame and its error there is only that frame's source. */
const LONGEST_GAP = 4000;

/** `warnings` is where anomaly mode's trace may stand, if not in `before`. */
export function tracebackAt(before: string, after: string, warnings: string): Traceback {
  const parts = before.split(START);
  // Ranks with no labels start their tracebacks inside one another's.
  let first = parts.length - 1;
  while (first > 1 && !ANY_EXCEPTION.test(parts[first - 1])) first--;
  const own = parts.slice(first).join('\n');
  const place = PYTEST_PLACE.exec(after.split(START, 1)[0])?.[0];
  const { frames, end } = framesIn(place ? `${own} ${place}` : own);
  const gap = own.slice(end);
  if (gap.length > LONGEST_GAP || [...gap.matchAll(ENDED)].length > 1) return { frames: [] };
  const lead = first > 0 ? parts[first - 1] : own.replace(/.*$/, '');
  return { frames: distinct(frames), forward: forwardIn(lead) ?? forwardIn(warnings) };
}

/** Where the outermost frame comes twice, the frames are several ranks', shuffled together. */
function distinct(frames: Frame[]): Frame[] {
  const keys = frames.map(({ file, line }) => `${line} ${file}`);
  if (!keys.includes(keys[0], 1)) return frames;
  const firsts = [...new Set(keys)].map((key) => keys.indexOf(key));
  // The innermost frame's source may stand under any later heading.
  const innermost = firsts[firsts.length - 1];
  const source = frames
    .slice(innermost)
    .map((frame) => frame.source)
    .join(' ');
  return firsts.map((at) => (at === innermost ? { ...frames[at], source } : frames[at]));
}

function forwardIn(text: string): Traceback['forward'] {
  // A trace before an earlier error is that error's.
  const since = text.slice([...text.matchAll(ENDED)].at(-1)?.index ?? 0);
  const matches = [...since.matchAll(FORWARD)];
  // Of several ranks' traces, only the first is sure to be whole.
  const match = matches.find(([, node]) => node === matches.at(-1)?.[1]);
  if (!match) return undefined;
  const rest = since.slice(match.index + match[0].length);
  return { node: match[1], frames: distinct(framesIn(rest.split(FORWARD_END, 1)[0]).frames) };
}
