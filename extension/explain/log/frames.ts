/** A traceback's frames, as Python, IPython, rich and pytest print them. */
import type { Place } from '../../protocol/report';

export interface Frame extends Place {
  name: string;
  source: string;
}

export const EXCEPTION = String.raw`(?:\w{1,40}\.){0,8}\w{0,60}(?:Error|Exception|Interrupt|OutOfResources|Failed|Unsupported)(?::|$)`;

const PATH = String.raw`(?<!\S)(?<file>\S{1,400}\.py)`;
const NAME = String.raw`(?<name>[\w<>.]{1,200})`;
const FORMS = {
  python: String.raw`File "(?<file>[^"]{1,400})", line (?<line>\d+)(?:, in ${NAME})?`,
  ipython: String.raw`File (?<file>[^":]{0,2}:?[^":]{1,400}):(?<line>\d+)(?:, in ${NAME})?`,
  cell: String.raw`Cell In ?\[\d+\], line (?<line>\d+)|<ipython-input[\w-]{1,40}> in`,
  oldIpython: String.raw`${PATH} in ${NAME}`,
  richOrShortPytest: String.raw`${PATH}:(?<line>\d+):? ?in ${NAME}`,
  longPytest: String.raw`${PATH}:(?<line>\d+):(?= _ _ _| \w+Error\b(?!:))`,
};
const PATTERNS = Object.entries(FORMS).map(([form, source]) => ({
  pattern: new RegExp(source, 'g'),
  followsSource: form === 'longPytest',
}));
/** Printers that show several lines of source mark the one that ran. */
const MARKED = /(?:--+>|-> (?=\d{4})|❱) ?(\d+) ?(.{0,300})/;
const SOURCE_END = new RegExp(EXCEPTION, 'm');
const LONGEST_SOURCE = 600;

/** Outermost first. `end` is where the last one's heading ends. */
export function framesIn(text: string): { frames: Frame[]; end: number } {
  const flat = text.replaceAll('\n', ' ');
  const headings = PATTERNS.flatMap(({ pattern, followsSource }) =>
    [...flat.matchAll(pattern)].map(({ index, 0: whole, groups }) => ({
      start: index,
      end: index + whole.length,
      followsSource,
      parts: groups as Partial<Record<'file' | 'line' | 'name', string>>,
    })),
  )
    .sort((a, b) => a.start - b.start)
    .filter(({ start }, at, all) => at === 0 || start >= all[at - 1].end);
  const frames = headings.map(({ start, end, followsSource, parts }, at): Frame => {
    const { file = '', line, name = '' } = parts;
    if (followsSource) {
      const body = text.slice(at > 0 ? headings[at - 1].end : 0, start);
      return { file, line: Number(line), name, source: /(?:^|\n)> (.*)/.exec(body)?.[1] ?? body };
    }
    const body = text.slice(end, headings.at(at + 1)?.start);
    const marked = MARKED.exec(body);
    const source = (marked?.[2] ?? body.slice(0, LONGEST_SOURCE)).split(SOURCE_END)[0].trim();
    return { file, line: Number(line ?? marked?.[1] ?? 0), name, source };
  });
  return { frames, end: headings.at(-1)?.end ?? 0 };
}

const PYTORCH = /(?:^|[\\/])(?:torch|triton)[\\/]|torchinductor_|^<(?!stdin|string)|^codegen\.py/;
const INSTALLED = /-packages[\\/]|[\\/]lib[\\/]python3|[\\/](?:Lib|bin)[\\/]|probe[\\/]attnscope/;

export function isUsers({ file, line }: Frame): boolean {
  return /\.py$/.test(file) && line > 0 && !PYTORCH.test(file) && !INSTALLED.test(file);
}

/** The innermost frame that is not PyTorch's own, and those within it. */
export function callIn(frames: Frame[]): Frame[] {
  return frames.slice(
    Math.max(
      0,
      frames.findLastIndex(({ file }) => !PYTORCH.test(file)),
    ),
  );
}

/** A mask is passed to much that is not attention. */
export const ATTENTION = /attention(?!_mask)|attn(?!scope|_mask)|attend|sdpa|fmha|\bq, k, v\b/i;
const STARTS_BACKWARD = /run_backward|\.backward\(|autograd\.grad\(/;

function namesAttention({ name, source }: Frame): boolean {
  return ATTENTION.test(`${name} ${source}`);
}

/** A folder's name says what the project is about, and not what failed. */
export function isAttention(frame: Frame): boolean {
  return namesAttention(frame) || ATTENTION.test(frame.file.split(/[\\/]/).at(-1) ?? '');
}

/**
 * Whether a traceback points at attention. `near` means that only the file or the caller mentions
 * it.
 */
export type Proximity = 'attention' | 'near' | 'elsewhere' | 'unknown';

/**
 * Frames up to the call of backward are ignored, since they say nothing about the failing
 * operation.
 */
export function proximityOf(frames: Frame[]): Proximity {
  const start = frames.findLastIndex(({ source }) => STARTS_BACKWARD.test(source)) + 1;
  const call = callIn(frames.slice(start));
  if (call.some(namesAttention)) return 'attention';
  const caller = frames.slice(start, -call.length).findLast(({ file }) => !PYTORCH.test(file));
  if (call.some(isAttention) || ATTENTION.test(caller?.source ?? '')) return 'near';
  return call.some(({ file, source }) => source && !PYTORCH.test(file)) ? 'elsewhere' : 'unknown';
}
