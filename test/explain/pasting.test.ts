/** However a log was pasted, it is explained as the clean one is. */
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { LOG_LIMIT } from '../../extension/common/explanations';
import { explainLog } from '../../extension/explain/explain';
import { causesIn, logOf, RECORDED } from './expected';

const linesOf = (log: string) => log.trimEnd().split('\n');
const each = (change: (line: string, at: number) => string) => (log: string) =>
  linesOf(log).map(change).join('\n');
const prefixed = (prefix: string) => each((line) => prefix + line);
const clock = (at: number) => `13:33:${String(at % 60).padStart(2, '0')}`;

/** The second rank runs `lag` lines behind the first. */
const interleaved = (labels: string[], lag: number) => (log: string) => {
  const lines = linesOf(log);
  return Array.from({ length: lines.length + lag }, (_, at) =>
    [at, at - lag].flatMap((own, rank) => (own in lines ? labels[rank] + lines[own] : [])),
  )
    .flat()
    .join('\n');
};

const PASTES: Record<string, (log: string) => string> = {
  CRLF: (log) => log.replaceAll('\n', '\r\n'),
  'CR alone': (log) => log.replaceAll('\n', '\r'),
  'UTF-16, read as UTF-8': (log) => Buffer.from(`\ufeff${log}`, 'utf16le').toString(),
  'a rank': prefixed('[rank3]: '),
  'a host, a launcher and a rank': prefixed('node-12: [default1]:[rank9]: '),
  srun: prefixed(' 12: '),
  mpirun: prefixed('[1,2]<stderr>:'),
  Ray: prefixed('\x1b[36m(RayTrainWorker pid=4121, ip=10.0.0.7)\x1b[0m '),
  vLLM: each((line, at) => `(Worker_TP0 pid=77) ERROR 05-01 ${clock(at)} [core.py:396] ${line}`),
  'docker compose': prefixed('trainer-1  | '),
  'ISO time': each((line, at) => `2026-03-01T${clock(at)}.1234567Z ${line}`),
  logging: each((line, at) => `2026-03-01 ${clock(at)},123 - train - ERROR - ${line}`),
  'time in brackets': each((line, at) => `[2026-03-01 ${clock(at)},123] [ERROR] ${line}`),
  syslog: each((line, at) => `Mar  1 ${clock(at)} box python[812]: ${line}`),
  glog: each((line, at) => `[rank0]:E0301 ${clock(at)}.649000 16 torch/x.py:35] [0/0] ${line}`),
  colours: each((line) => line.replace(/\w+/g, '\x1b[1;35m$&\x1b[0m')),
  'colours that lost their escape': each((line) => `[0;31m${line}[0m`),
  'a progress bar': each((line, at) => (at % 7 ? line : `\r 4%|▍ | 4/100 [00:01<?]\r${line}`)),
  'a quote': (log) => `\`\`\`\n${prefixed('> ')(log)}\n\`\`\``,
  'a forum': (log) =>
    log
      .replace(/"(.*?)"/g, '“$1”')
      .replace(/'/g, '’')
      .replace(/ /g, '\xa0'),
  'one long line': (log) => log.replace(/\s+/g, ' '),
  'one long line of two ranks': (log) =>
    interleaved(['[rank0]: ', '[rank1]: '], 2)(log).replace(/\s+/g, ' '),
  'one long line with times': (log) =>
    each((line, at) => `2026-03-01T${clock(at)}Z ${line}`)(log).replace(/\s+/g, ' '),
  'a JSON string': (log) => JSON.stringify({ level: 'error', error: log }),
  'JSON lines': each((line) => JSON.stringify({ log: `${line}\n`, stream: 'stderr' })),
  'wrapped between words': each((line) => line.replace(/(.{1,72})(?: +|$)/g, '$1\n')),
  'wrapped at column 80': each((line) => line.replace(/(.{1,80})(?: +|$)/g, '$1\n')),
  'cut at column 80': each((line) => line.replace(/.{80}(?=.)/g, '$&\n')),
  'two ranks': interleaved(['[rank0]: ', '[rank1]: '], 3),
  'two ranks with no labels, in step': interleaved(['', ''], 0),
  'after another error': (log) =>
    `Traceback (most recent call last):\n  File "/a/attention.py", line 3, in attend\n    open(x)\nOSError: gone\n${log}`,
};

function essenceOf(log: string) {
  const { report, views } = explainLog(log);
  const { findings, problem, errors } = report;
  return { findings, views, problem, scripts: errors.map(({ script }) => script) };
}

describe.each(Object.keys(RECORDED))('%s', (name) => {
  const log = logOf(name);
  test('is explained alike, however it is pasted', () => {
    const clean = essenceOf(log);
    for (const [how, paste] of Object.entries(PASTES))
      expect.soft(essenceOf(paste(log)), how).toEqual(clean);
  });
  test('keeps its causes and line among ranks with no labels', () => {
    const brief = (text: string) => essenceOf(text).findings.map((f) => [f.code, f.file, f.line]);
    for (const lag of [1, 2, 5])
      expect.soft(brief(interleaved(['', ''], lag)(log)), `lag ${lag}`).toEqual(brief(log));
  });
});

test.each([
  ['torchrun', 'nested-offsets', '/project/failures.py:21', [0, 1]],
  ['ipython', 'nested-offsets', '/project/failures.py:21', []],
  ['rich', 'no-derivative', '/project/failures.py:43', []],
  ['pytest', 'no-derivative', 'test/explain/failures.py:43', []],
])('as %s prints it', (name, causes, place, ranks) => {
  const { report } = explainLog(logOf(name));
  expect(causesIn(report)).toBe(causes);
  expect(`${report.findings[0].file}:${report.findings[0].line}`).toBe(place);
  expect(report.errors[0].ranks).toEqual(ranks);
});

test("warnings and anomaly mode's trace carry no rank, and still count", () => {
  for (const name of ['cuda_flash_float32', 'empty_row']) {
    const [warnings, traceback] = logOf(name).split(/^(?=Traceback)/m);
    const log = warnings + prefixed('[rank2]: ')(traceback);
    expect(essenceOf(log)).toEqual(essenceOf(logOf(name)));
  }
});

test('ranks that fail differently are told apart, in the order of the log', () => {
  const [nested, plain, flash] = ['nested_narrow', 'ordinary_split', 'cuda_flash_float32'].map(
    (name, rank) => linesOf(prefixed(`[rank${rank}]: `)(logOf(name))),
  );
  const log = flash.flatMap((line, at) => [nested[at], plain[at], line].filter(Boolean));
  const { report } = explainLog(log.join('\n'));
  expect(causesIn(report)).toBe('nested-offsets no-backend');
  expect(report.errors.map(({ ranks }) => ranks)).toEqual([[0], [2]]);
  expect(report.errors.map(({ logLine }) => log[logLine - 1])).toEqual([
    nested.at(-1),
    flash.at(-1),
  ]);
  expect(report.notes).toEqual([expect.stringContaining('an ordinary split')]);
});

test("a bare error does not take an earlier error's frames", () => {
  const log = `${logOf('ordinary_fill')}RuntimeError: No available kernel. Aborting execution.`;
  expect(explainLog(log).report.findings).toMatchObject([
    { code: 'half-overflow', file: '/project/failures.py' },
    { code: 'no-backend', file: '' },
  ]);
});

test('a Windows path is no escape sequence', () => {
  const log = logOf('nested_narrow').replaceAll('/project/', 'C:\\new runs\\test\\');
  expect(explainLog(log).report.findings[0].file).toBe('C:\\new runs\\test\\failures.py');
});

test('an error is found in the middle of a long log', () => {
  const steps = Array.from({ length: 20_000 }, (_, at) => `step ${at} loss 2.5\n`).join('');
  const { report } = explainLog(steps + logOf('nested_narrow') + steps);
  expect(report.errors).toMatchObject([{ logLine: 20_010 }]);
});

test('a log past the limit, or an empty one, is refused', () => {
  for (const text of ['\n'.repeat(LOG_LIMIT.lines), ' \r\n\t'])
    expect(explainLog(text).report).toMatchObject({
      verdict: 'unchecked',
      problem: { code: 'bad-log' },
    });
});

test('any part of a log gives a report, with no hole in its words', () => {
  const parts = fc.tuple(fc.constantFrom(...Object.keys(RECORDED)), fc.nat(9000), fc.nat(400));
  fc.assert(
    fc.property(parts, ([name, at, length]) => {
      const log = logOf(name);
      const start = log.length - (at % log.length);
      for (const text of [log.slice(0, start) + log.slice(start + length), log.slice(start)]) {
        const { report } = explainLog(text);
        expect(report.verdict).toBe(report.findings.length > 0 ? 'faulty' : 'unchecked');
        expect(JSON.stringify(report.findings)).not.toMatch(/undefined|[^-]null/);
      }
    }),
    { seed: 1, numRuns: 150 },
  );
});
