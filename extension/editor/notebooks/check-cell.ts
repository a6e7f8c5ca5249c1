/**
 * Checks a cell in its live kernel. The notebook runs the cell itself, so its output and the report
 * appear under it. The kernel runs the engine, and leaves the diagnosis in a file.
 */
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import * as vscode from 'vscode';
import { uncheckedDiagnosis } from '../../common/problems';
import { createCaptureFolder } from '../../engine/client';
import type { Diagnosis } from '../../protocol/engine-messages';
import type { Services } from '../feature';
import { gpuSetting } from '../gpus';
import { normalised } from '../results/disk-file';
import type { Result } from '../results/result';
import { isPython, nameOfCell } from './documents';
import { type CellRequest, Kernel } from './kernel';

export async function checkCell(
  { checks, engines, results }: Services,
  cell: vscode.NotebookCell,
  watch: boolean,
): Promise<Result> {
  const { notebook } = cell;
  const { node, env } = engines.launch();
  const kernel = await Kernel.of(notebook);
  const gpu = await gpuSetting(notebook.uri);
  const cancelling = new vscode.CancellationTokenSource();
  const onCell = (command: string): Thenable<unknown> =>
    vscode.commands.executeCommand(`notebook.cell.${command}`, {
      ranges: [{ start: cell.index, end: cell.index + 1 }],
      document: notebook.uri,
    });

  const work = async (): Promise<Diagnosis> => {
    results.running?.baseline.cells.begin(cell);
    const capture = createCaptureFolder({ store: engines.store });
    const scratch = mkdtempSync(join(tmpdir(), 'attnscope-'));
    const diagnosis = join(scratch, 'diagnosis.json');
    const request: CellRequest = {
      ...cellsFor(cell),
      capture,
      options: optionsFor(notebook.uri, watch),
      report_options: [
        `--diagnosis=${diagnosis}`,
        ...(gpu ? [`--custom-gpu=${JSON.stringify(gpu)}`] : []),
      ],
      engine: [node, join(engines.dist, 'cli.js')],
      // The engine looks for a software driver beside the editor.
      env: { ...env, ELECTRON_RUN_AS_NODE: '1', ATTNSCOPE_HOST: process.execPath },
    };
    try {
      try {
        await kernel.requestCheck(join(engines.dist, 'probe'), request, cancelling.token);
        await onCell('execute');
      } finally {
        // A kernel that has died has no request left.
        await kernel.withdraw().catch(() => undefined);
      }
      return existsSync(diagnosis)
        ? (JSON.parse(readFileSync(diagnosis, 'utf8')) as Diagnosis)
        : withoutReport(capture);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
      if (!hasBegun(capture)) rmSync(capture, { recursive: true, force: true });
    }
  };
  const interrupt = async (): Promise<void> => {
    cancelling.cancel();
    await onCell('cancelExecution');
  };
  const origin = { kind: 'cell', cell: nameOfCell(cell), watch } as const;
  return checks.checkInKernel(notebook.uri, origin, work, interrupt);
}

function hasBegun(capture: string): boolean {
  return existsSync(join(capture, 'processes'));
}

function withoutReport(capture: string): Diagnosis {
  return hasBegun(capture)
    ? uncheckedDiagnosis(
        {
          code: 'engine-stopped',
          message: 'The cell began, but its kernel died or was interrupted before the report.',
          nextStep: "Read the cell's output, or diagnose what was captured.",
        },
        capture,
      )
    : uncheckedDiagnosis({
        code: 'usage',
        message: 'The cell was not checked.',
        nextStep: 'Its output says why, unless it was cancelled or edited before its turn came.',
      });
}

function cellsFor(cell: vscode.NotebookCell): Pick<CellRequest, 'cell' | 'others'> {
  const textOf = (each: vscode.NotebookCell): CellRequest['cell'] => ({
    name: nameOfCell(each),
    source: normalised(each.document.getText()),
  });
  const order = (each: vscode.NotebookCell): number => each.executionSummary?.executionOrder ?? 0;
  const others = cell.notebook.getCells().filter((each) => each !== cell && isPython(each));
  return { cell: textOf(cell), others: others.sort((a, b) => order(b) - order(a)).map(textOf) };
}

function optionsFor(notebook: vscode.Uri, watch: boolean): string[] {
  const settings = vscode.workspace.getConfiguration('attnscope', notebook);
  const steps = Math.max(1, Math.floor(settings.get('steps', 50)) || 1);
  const budget = settings.get<number>('budget', 0);
  return [
    watch ? '--watch' : `--steps=${steps}`,
    ...(budget > 0 ? [`--budget=${budget}`] : []),
    ...(settings.get<boolean>('tokens', false) ? ['--tokens'] : []),
  ];
}
