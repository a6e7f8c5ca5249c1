/** From a log's text to the causes of its errors. */
import { LOG_LIMIT, oversizedLog, unexplained } from '../common/explanations';
import { pageOf } from '../model/finding-codes';
import { counted, shortPlace, truncated } from '../model/format';
import type { Gpu } from '../model/gpus';
import type { ErrorFinding, Explanation, LoggedError } from '../protocol/explanation';
import { KNOWN_ERRORS } from './causes';
import type { Account, KnownError, LookAlike } from './causes/known-error';
import { EXCEPTION, isAttention, isUsers } from './log/frames';
import { type Sighting, sightingsOf } from './log/occurrences';
import { setupIn } from './log/setup';
import { readingsOf, type Stream } from './log/streams';

const MOST_ERRORS = 10;
const LONGEST_QUOTE = 300;
const RUN_A_CHECK = 'If you suspect attention, check the script: that needs no error message.';
const HANDLING = 'During handling of the above exception';
const ONLY_QUOTED =
  'The log only quotes these words, with no traceback, so the run may have gone on.';

interface Explained {
  sighting: Sighting;
  account: Account;
}

/** `gpu` is the one that it ran on, in place of any that the log names. */
export function explainLog(text: string, gpu?: Gpu): Explanation {
  if (text.length > LOG_LIMIT.bytes) return oversizedLog();
  // A crash can leave runs of NUL in a log.
  const lines = text.replaceAll('\0', '').split(/\r?\n/, LOG_LIMIT.lines + 1);
  if (lines.length > LOG_LIMIT.lines) return oversizedLog();
  const [{ streams, sightings }] = readingsOf(lines)
    .map(searched)
    .sort((a, b) => b.yield - a.yield);
  if (sightings.length === 0) return nothingKnownIn(streams);

  const found = setupIn(streams);
  const setup = { ...found, gpu: gpu ?? found.gpu };
  const explained: Explained[] = [];
  const lookAlikes: string[] = [];
  let unread = 0;
  for (const { sighting, explain } of sightings) {
    const account = explained.length < MOST_ERRORS ? explain(sighting, setup) : undefined;
    if (!account) unread++;
    else if ('causes' in account)
      explained.push({ sighting, account: inDoubtIfQuoted(account, sighting) });
    else lookAlikes.push(describeLookAlike(sighting, account));
  }
  if (explained.length === 0) {
    const message = lookAlikes.slice(0, MOST_ERRORS).join(' ');
    return unexplained({ code: 'not-attention', message, nextStep: RUN_A_CHECK });
  }
  const notes = lookAlikes.slice(0, MOST_ERRORS);
  const wentOn = explained.every(({ sighting }) => sighting.isWarning || sighting.isQuoted);
  const raised = wentOn ? firstExceptionIn(streams) : exceptionInHandler(streams);
  if (raised && !explained.some(({ sighting }) => raised.includes(sighting.match[0])))
    notes.push(`The log also has "${raised}", which this does not explain.`);
  if (unread > 0) notes.push(`${counted(unread, 'later error')} went unread.`);
  const [errors, findings] = [explained.map(errorOf), explained.flatMap(findingsOf)];
  return {
    report: { version: 1, verdict: 'faulty', errors, findings, notes },
    views: explained.map(({ account }) => account.views ?? []),
  };
}

interface Search {
  streams: Stream[];
  sightings: { sighting: Sighting; explain: KnownError['explain'] }[];
  /** How much was recognised, by which one reading is preferred to another. */
  yield: number;
}

function searched(streams: Stream[]): Search {
  const sightings = KNOWN_ERRORS.flatMap(({ signature, explain }) =>
    sightingsOf(signature, streams).map((sighting) => ({ sighting, explain })),
  ).sort((a, b) => a.sighting.logLine - b.sighting.logLine);
  const sizes = sightings.map(({ sighting }) => sighting.match[0].length + sighting.frames.length);
  return { streams, sightings, yield: sizes.reduce((sum, size) => sum + size, 0) };
}

function inDoubtIfQuoted(account: Account, { isQuoted }: Sighting): Account {
  return isQuoted ? { ...account, doubt: `${ONLY_QUOTED} ${account.doubt ?? ''}`.trim() } : account;
}

function errorOf({ sighting, account: { doubt, check } }: Explained): LoggedError {
  const { match, logLine, ranks, frames, site } = sighting;
  return {
    text: truncated(match[0], LONGEST_QUOTE),
    logLine,
    ranks: [...new Set(ranks)].sort((a, b) => a - b),
    script: [...frames, ...site].find((frame) => isUsers(frame) && frame.name === '<module>')?.file,
    doubt,
    check,
  };
}

function findingsOf({ sighting, account }: Explained, error: number): ErrorFinding[] {
  const { frames, forward, site, isWarning } = sighting;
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
  return account.causes.map(({ code, title, message, fix, figures = [] }) => ({
    code,
    severity: isWarning ? 'warning' : 'error',
    certain: !account.doubt,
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

function describeLookAlike({ match, site }: Sighting, { isNot }: LookAlike): string {
  const place = site.findLast(isUsers);
  return `"${truncated(match[0], LONGEST_QUOTE)}"${place ? `, at ${shortPlace(place)},` : ''} ${isNot}.`;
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
    nextStep: `That does not clear the run. ${RUN_A_CHECK}`,
  });
}
