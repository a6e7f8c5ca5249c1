/** Undoes what terminals, log collectors and web pages do to a program's lines. */
import stripAnsi from 'strip-ansi';

/** Colour codes, also where the escape character was spelled out or lost in copying. */
const SPELLED_COLOUR = /(?:\\u001b|\\x1b|\\033|#033|\^\[|[␛←\ufffd])?\[\d{1,3}(?:;\d{1,3}){0,12}m/g;
/** A traceback inside a string literal. A Windows path has \n too, but never before a space. */
const ESCAPED = /\\n(?: |\w{0,40}Error)|\\u001b\[/;
const ESCAPES: Partial<Record<string, string>> = { n: '\n', r: '', t: ' ' };
const TEXT_FIELDS = ['log', 'message', 'msg', 'text', 'exc_info', 'exception', 'traceback'];
/** Inside a line, these show where lines were joined. */
const JOIN_POINT = /[\r\n]|(?=\[(?:rank|default)\d+\]:)(?<!\]: ?)/;
const RULE = /(?:[│╮╯]|[─=_-]{3})$/;
const [NARROWEST_TERMINAL, WIDEST_TERMINAL] = [60, 400];

/** What one line of the log holds: several lines, where they were joined or escaped. */
export function linesIn(raw: string): string[] {
  const text = stripAnsi(unpacked(raw))
    .replace(SPELLED_COLOUR, '')
    .replace(/[“”]/g, '"')
    .replace(/[‘’]/g, "'")
    .replace(/[^\P{Cc}\t\r\n]|\p{Cf}/gu, '');
  return text.split(JOIN_POINT);
}

function unpacked(line: string): string {
  const fields = line.startsWith('{"') ? textFieldsIn(line) : [];
  if (fields.length > 0) return fields.join('\n');
  if (!ESCAPED.test(line)) return line;
  return line.replace(/\\([nrt"'\\])/g, (_, letter: string) => ESCAPES[letter] ?? letter);
}

function textFieldsIn(line: string): string[] {
  try {
    const record = JSON.parse(line) as Record<string, unknown>;
    return TEXT_FIELDS.map((name) => record[name]).filter((value) => typeof value === 'string');
  } catch {
    return [];
  }
}

/**
 * The widths at which a terminal may have hard-wrapped the lines, likeliest first, with 0 for none.
 * Hard wrapping fills each line, while word wrapping leaves lines short.
 */
export function cuttingWidthsOf(lines: string[]): number[] {
  const width = lines.reduce((widest, { length }) => Math.max(widest, length), 0);
  const full = new Set(lines.filter((line) => line.length === width && !RULE.test(line)));
  if (width < NARROWEST_TERMINAL || width > WIDEST_TERMINAL) return [0];
  if (full.size < (width % 20 === 0 ? 1 : 3)) return [0];
  const wrapped = lines.filter(({ length }, at) => {
    const word = lines.at(at + 1)?.search(/ |$/) ?? 0;
    return length < width - 1 && word > 0 && length + word >= width;
  });
  return full.size > wrapped.length ? [width, 0] : [0, width];
}
