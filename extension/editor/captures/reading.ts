/** Diagnoses what is on the disk already. That runs no script, and so need not wait for one. */
import { basename } from 'node:path';
import type { EngineClient } from '../../engine/client';
import type { Diagnosis } from '../../protocol/engine-messages';
import { formatReport } from '../../text/report';
import type { Services } from '../feature';
import { gpuSetting } from '../gpus';
import { plainText } from '../plain-text';
import { Baseline } from '../results/baseline';
import { type Origin, Result } from '../results/result';
import { reporter } from '../run/progress';
import type { ReplayOptions } from './replay-options';
import * as vscode from 'vscode';

export async function readCapture(
  services: Services,
  folder: vscode.Uri,
  gpu?: string,
): Promise<Result> {
  const own = services.context.extensionUri;
  const isExample = folder.fsPath.startsWith(vscode.Uri.joinPath(own, 'examples').fsPath);
  const roots = isExample ? [own] : (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri);
  const request = {
    capture: folder.fsPath,
    gpu: await gpuSetting(folder, gpu),
    roots: roots.map(({ fsPath }) => fsPath),
  };
  return read(services, folder, { kind: 'capture', gpu, isExample }, (engine) =>
    engine.diagnose('report', request),
  );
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
  const bar = { title, location: vscode.ProgressLocation.Notification, cancellable: true };
  const diagnosis = await vscode.window.withProgress(bar, (progress, token) => {
    const engine = engines.create(reporter(progress, undefined));
    token.onCancellationRequested(() => engine.stop());
    return work(engine).finally(() => engines.park(engine));
  });
  output.append(`\n${formatReport(diagnosis.report, context.extensionPath)}`);
  const result = new Result(diagnosis, subject, origin, new Baseline(false));
  await results.add(result);
  return result;
}
