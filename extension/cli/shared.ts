/** What the commands share: an engine, a few options, and the way a report is printed. */
import { basename, dirname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CheckProblem } from '../common/problems';
import { type ClientOptions, EngineClient, gpuNamed } from '../engine/client';
import type { Gpu } from '../model/gpus';
import type { Diagnosis, Live } from '../protocol/engine-messages';
import type { Report } from '../protocol/report';
import { writeHtmlReport } from '../sharing/html-report';
import { formatReport } from '../text/report';
import { plain } from '../text/terminal';
import { formatTrial } from '../text/trial';
import { haltOnSignals, STOPPING } from './signals';
import { htmlFile } from './values';

const DIST = dirname(fileURLToPath(import.meta.url));
export const EXIT_STATUS: Record<Report['verdict'], number> = { clean: 0, faulty: 1, unchecked: 2 };

export interface Options {
  python?: string;
  gpu?: string;
  json?: boolean;
  html?: string;
}

export async function withEngine<T>(
  json: boolean | undefined,
  use: (engine: EngineClient) => Promise<T>,
  listeners: Pick<ClientOptions, 'onLive' | 'onProgress'> = {},
): Promise<T> {
  const engine = new EngineClient({
    dist: DIST,
    node: process.execPath,
    output: { stdout: json ? process.stderr.fd : process.stdout.fd },
    ...listeners,
    onStopping: () => process.stderr.write(plain(STOPPING)),
  });
  haltOnSignals(engine);
  try {
    return await use(engine);
  } finally {
    await engine.stop();
  }
}

/** Prints a diagnosis. The HTML comes second, so that a file that cannot be written loses nothing. */
export function diagnose(
  { json, html }: Options,
  subject: string,
  work: (engine: EngineClient) => Promise<Diagnosis>,
  onLive?: (live: Live) => void,
): Promise<void> {
  const use = async (engine: EngineClient): Promise<void> => {
    const diagnosis = await work(engine);
    print(diagnosis.report, json);
    if (html === undefined) return;
    const parts = {
      title: diagnosis.script?.name ?? basename(subject),
      diagnosis,
      gpus: { custom: [] },
      dist: DIST,
    };
    try {
      const { fixDiffsOf } = await import('./fix-diffs');
      await writeHtmlReport(html, { ...parts, diffs: fixDiffsOf(diagnosis), engine: () => engine });
      if (!json) process.stdout.write(plain(`HTML report: ${resolve(html)}`));
    } catch (error) {
      if (!(error instanceof CheckProblem)) throw error;
      process.stderr.write(plain(`attnscope: ${error.message}`));
      process.exitCode = EXIT_STATUS.unchecked;
    }
  };
  return withEngine(json, use, { onLive });
}

/** Prints a result as JSON, or else as the text that `format` makes of it. */
export function printAs<T extends object>(
  json: boolean | undefined,
  result: T,
  format: (result: T, root: string) => string,
): void {
  process.stdout.write(
    json ? `${JSON.stringify(result, null, 2)}\n` : format(result, dirname(DIST)),
  );
}

export function print(report: Report, json: boolean | undefined): void {
  printAs(
    json,
    report,
    (_, root) => formatReport(report, root) + hintFor(report) + trialsIn(report),
  );
  process.exitCode = EXIT_STATUS[report.verdict];
}

function trialsIn({ findings }: Report): string {
  return findings
    .map((finding) => (finding.fix.trial ? `\n${formatTrial(finding, finding.fix.trial)}` : ''))
    .join('');
}

function hintFor({ problem, capture, engine }: Report): string {
  switch (problem?.code) {
    case 'no-python':
    case 'no-torch':
      return '  Name an interpreter with --python EXE.\n';
    case 'cancelled':
    case 'engine-stopped':
      return capture && engine.kind === 'none' ? `  Run attnscope report on ${capture}\n` : '';
    default:
      return '';
  }
}

export async function gpuIn({ gpu }: Pick<Options, 'gpu'>): Promise<Gpu | undefined> {
  return gpu === undefined ? undefined : gpuNamed(gpu);
}

export const PYTHON_OPTION = [
  '--python <exe>',
  'the interpreter that you train with (default: the one on PATH)',
] as const;
export const GPU_OPTION = [
  '--gpu <name>',
  "also predict what this GPU's backend would do: a100, rtx4090, sm_86, local, ...",
] as const;
export const HTML_OPTION = [
  '--html <file>',
  'also write the report, with its views, as one HTML file',
  htmlFile,
] as const;
export const JSON_OPTION = ['--json', 'print only JSON on standard output'] as const;
