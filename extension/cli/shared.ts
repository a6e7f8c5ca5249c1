/** What the commands share: an engine, a few options, and the way a report is printed. */
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { EngineClient, gpuNamed } from '../engine/client';
import type { Gpu } from '../model/gpus';
import type { Live } from '../protocol/engine-messages';
import type { Report } from '../protocol/report';
import { formatReport } from '../protocol/text';

export const DIST = dirname(fileURLToPath(import.meta.url));
export const EXIT_STATUS: Record<Report['verdict'], number> = { clean: 0, faulty: 1, unchecked: 2 };

export interface Options {
  python?: string;
  gpu?: string;
  json?: boolean;
}

export async function withEngine<T>(
  json: boolean | undefined,
  use: (engine: EngineClient) => Promise<T>,
  /** For a watch, which a first interruption ends with a report. */
  onLive?: (live: Live) => void,
): Promise<T> {
  const engine = new EngineClient({
    dist: DIST,
    node: process.execPath,
    output: { stdout: json ? process.stderr.fd : process.stdout.fd },
    onLive,
  });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
    process.on(signal, () => void (onLive ? engine.halt() : engine.stop()));
  try {
    return await use(engine);
  } finally {
    await engine.stop();
  }
}

export const asJson = (value: object): string => `${JSON.stringify(value, null, 2)}\n`;

export function print(report: Report, json: boolean | undefined): void {
  process.stdout.write(
    json ? asJson(report) : formatReport(report, dirname(DIST)) + hintFor(report),
  );
  process.exitCode = EXIT_STATUS[report.verdict];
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
export const JSON_OPTION = ['--json', 'print only JSON on standard output'] as const;
