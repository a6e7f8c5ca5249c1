/** Diagnoses a capture or a tensor file. No script runs, so this can happen during a check. */
import { existsSync } from 'node:fs';
import { basename } from 'node:path';
import * as vscode from 'vscode';
import type { EngineClient } from '../../engine/client';
import type { Diagnosis } from '../../protocol/engine-messages';
import { formatReport } from '../../text/report';
import type { Services } from '../feature';
import { gpuSetting } from '../gpus';
import { plainText } from '../plain-text';
import { Baseline } from '../results/baseline';
import { type Origin, Result } from '../results/result';
import type { ReplayOptions } from './replay-options';

/** The folders in which to look for a capture's source files. */
export function workspaceRoots(): string[] {
  return (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri.fsPath);
}

export async function readCapture(
  services: Services,
  folder: vscode.Uri,
  gpu?: string,
): Promise<Result> {
  const own = services.context.extensionUri;
  const isExample = folder.fsPath.startsWith(vscode.Uri.joinPath(own, 'examples').fsPath);
  const request = {
    capture: folder.fsPath,
    gpu: await gpuSetting(folder, gpu),
    roots: isExample ? [own.fsPath] : workspaceRoots(),
  };
  return read(services, folder, { kind: 'capture', gpu, isExample }, (engine) =>
    engine.diagnose('report', request),
  );
}

/** A restored run whose saved diagnosis is not whole is diagnosed again, and keeps its place. */
export async function readIfNeeded({ engines, results }: Services, old: Result): Promise<Result> {
  const { source, subject, origin, baseline, time } = old;
  if (!old.needsReading || !source || !('capture' in source) || !existsSync(source.capture))
    return old;
  const asked = origin.kind === 'script' ? origin.options : origin;
  const gpu = await gpuSetting(subject, 'gpu' in asked ? asked.gpu : undefined);
  // With no roots its lines stay as they ran, which is what the baseline starts from.
  const roots = origin.kind === 'capture' ? workspaceRoots() : [];
  const diagnosis = await engines.withProgress(`Reading ${plainText(old.name)}`, (engine) =>
    engine.request('report', { capture: source.capture, gpu, roots }),
  );
  const since = origin.kind === 'capture' ? new Baseline(false) : baseline;
  const result = Object.assign(new Result(diagnosis, subject, origin, since), {
    time,
    isRestored: true,
  });
  await results.replace(old, result);
  return result;
}

export async function readTensors(
  services: Services,
  file: vscode.Uri,
  options: ReplayOptions,
): Promise<Result> {
  const request = { ...options, gpu: await gpuSetting(file, options.gpu), file: file.fsPath };
  return read(services, file, { kind: 'tensors', options }, (engine) =>
    engine.diagnose('replay', request),
  );
}

async function read(
  { engines, results, output, context }: Services,
  subject: vscode.Uri,
  origin: Origin,
  work: (engine: EngineClient) => Promise<Diagnosis>,
): Promise<Result> {
  const title = `Reading ${plainText(basename(subject.fsPath))}`;
  const diagnosis = await engines.withProgress(title, work);
  output.append(`\n${formatReport(diagnosis.report, context.extensionPath)}`);
  const result = new Result(diagnosis, subject, origin, new Baseline(false));
  await results.add(result);
  return result;
}
