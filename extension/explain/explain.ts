/** From a log's text to the causes of its errors. */
import { LOG_LIMIT, oversizedLog, unexplained } from '../common/explanations';
import { pageOf } from '../model/finding-codes';
import { counted, shortPlace, truncated } from '../model/format';
import type { Gpu } from '../model/gpus';
import type { ErrorFinding, Explanation, LoggedError } from '../protocol/explanation';
import { KNOWN_ERRORS } from './causes';
import type { Interpretation, KnownError, Unrelated } from './causes/known-error';
import { EXCEPTION, isAttention, isUsers } from './log/frames';
import { type Occurrence, occurrencesOf } from './log/occurrences';
import { setupIn } from './log/setup';
import { readingsOf, type Stream } from './log/streams';

const MAX_ERRORS = 10;
const LONGEST_QUOTE = 300;
const RUN_A_CHECK = 'If you suspect attention, check the script: that needs no error message.';
const HANDLING = 'During handling of the above exception';
const ONLY_QUOTED =
  'The log only quotes these words, with no traceback, so the run may have gone on.';

interface Explained {
  occurrence: Occurrence;
  interpretation: Interpretation;
}

/** `gpu` is the one that it ran on, in place of any that the log names. */
export function explainLog(text: string, gpu?: Gpu): Explanation {
  if (text.length > LOG_LIMIT.bytes) return oversizedLog();
  // A crash can leave runs of NUL in a log.
  const lines = text.replaceAll('\0', '').split(/\r?\n/, LOG_LIMIT.lines + 1);
  if (lines.length > LOG_LIMIT.lines) return oversizedLog();
  const [{ streams, occurrences }] = readingsOf(lines)
    .map(searched)
    .sort((a, b) => b.yield - a.yield);
  if (occurrences.length === 0) return nothingKnownIn(streams);

  const found = setupIn(streams);
  const setup = { ...found, gpu: gpu ?? found.gpu };
  const explained: Explained[] = [];
  const unrelated: string[] = [];
  let unread = 0;
  for (const { occurrence, explain } of occurrences) {
    const interpretation = explained.length < MAX_ERRORS ? explain(occurrence, setup) : undefined;
    if (!interpretation) unread++;
    else if ('causes' in interpretation)
      explained.push({ occurrence, interpretation: uncertainIfQuoted(interpretation, occurrence) });
    else unrelated.push(describeUnrelated(occurrence, interpretation));
  }
  if (explained.length === 0) {
    const message = unrelated.slice(0, MAX_ERRORS).join(' ');
    return unexplained({ code: 'not-attention', message, nextStep: RUN_A_CHECK });
  }
  const notes = unrelated.slice(0, MAX_ERRORS);
  const wentOn = explained.every(({ occurrence }) => occurrence.isWarning || occurrence.isQuoted);
  const raised = wentOn ? firstExceptionIn(streams) : exceptionInHandler(streams);
  if (raised && !explained.some(({ occurrence }) => raised.includes(occurrence.match[0])))
    notes.push(`The log also has "${raised}", which this does not explain.`);
  if (unread > 0) notes.push(`${counted(unread, 'later error')} not explained.`);
  const [errors, findings] = [explained.map(errorOf), explained.flatMap(findingsOf)];
  return {
    report: { version: 1, verdict: 'faulty', errors, findings, notes },
    views: explained.map(({ interpretation }) => interpretation.views ?? []),
  };
}

interface Search {
  streams: Stream[];
  occurrences: { occurrence: Occurrence; explain: KnownError['explain'] }[];
  /** How much was recognised. The reading with the highest value is used. */
  yield: number;
}

function searched(streams: Stream[]): Search {
  const occurrences = KNOWN_ERRORS.flatMap(({ signature, explain }) =>
    occurrencesOf(signature, streams).map((occurrence) => ({ occurrence, explain })),
  ).sort((a, b) => a.occurrence.logLine - b.occurrence.logLine);
  const sizes = occurrences.map(
    ({ occurrence }) => occurrence.match[0].length + occurrence.frames.length,
  );
  return { streams, occurrences, yield: sizes.reduce((sum, size) => sum + size, 0) };
}

function uncertainIfQuoted(
  interpretation: Interpretation,
  { isQuoted }: Occurrence,
): Interpretation {
  return isQuoted
    ? {
        ...interpretation,
        uncertainty: `${ONLY_QUOTED} ${interpretation.uncertainty ?? ''}`.trim(),
      }
    : interpretation;
}

function errorOf({ occurrence, interpretation: { uncertainty, check } }: Explained): LoggedError {
  const { match, logLine, ranks, frames, site } = occurrence;
  return {
    text: truncated(match[0], LONGEST_QUOTE),
    logLine,
    ranks: [...new Set(ranks)].sort((a, b) => a - b),
    script: [...frames, ...site].find((frame) => isUsers(frame) && frame.name === '<module>')?.file,
    doubt: uncertainty,
    check,
  };
}

function findingsOf({ occurrence, interpretation }: Explained, error: number): ErrorFinding[] {
  const { frames, forward, site, isWarning } = occurrence;
  const own = site.findLast(isUsers) ?? frames.findLast(isUsers);
  const library = site.findLast(
    (frame) =>
      isAttention(frame) && /-packages[\\/](?!torch|triton|xformers|flash)/.test(frame.file),
  );
  const related = [
    { frame: library, message: 'The attention call, in a library.' },
    { frame: forward && frames.findLast(isUsers), message: 'Where backward was started.' },
  ].flatMap(({ frame, message }) =>
    frame && frame !== own ? [{ file: frame.file, line: frame.line, message }] : [],
  );
  return interpretation.causes.map(({ code, title, message, fix, figures = [] }) => ({
    code,
    severity: isWarning ? 'warning' : 'error',
    certain: !interpretation.uncertainty,
    error,
    file: own?.file ?? '',
    line: own?.line ?? 0,
    title,
    message,
    evidence: { figures },
    related,
    fix: { summary: fix, verified: false },
    docs: pageOf(code),
  }));
}

function describeUnrelated({ match, site }: Occurrence, { because }: Unrelated): string {
  const place = site.findLast(isUsers);
  return `"${truncated(match[0], LONGEST_QUOTE)}"${place ? `, at ${shortPlace(place)},` : ''} ${because}.`;
}

function firstExceptionIn(streams: Pick<Stream, 'text'>[]): string | undefined {
  const pattern = new RegExp(`^${EXCEPTION} .{1,${LONGEST_QUOTE}}`, 'm');
  return streams.map(({ text }) => pattern.exec(text)?.[0]).find(Boolean);
}

/** A fallback's own error is the one that ended the run. */
function exceptionInHandler(streams: Stream[]): string | undefined {
  const handlers = streams.flatMap(({ text }) => text.split(HANDLING).slice(1).slice(-1));
  return firstExceptionIn(handlers.map((text) => ({ text })));
}

function nothingKnownIn(streams: Stream[]): Explanation {
  if (streams.every(({ text }) => !text))
    return unexplained({
      code: 'bad-log',
      message: 'There is no text to explain.',
      nextStep: 'Give the traceback, with the warnings before it. Python writes both to stderr.',
    });
  const first = firstExceptionIn(streams);
  return unexplained({
    code: 'not-recognised',
    message: first
      ? `"${first}" is not an error of attention that Attnscope knows.`
      : 'The text holds no error of attention that Attnscope knows.',
    nextStep: `That does not mean that the run is correct. ${RUN_A_CHECK}`,
  });
}
