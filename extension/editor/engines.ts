import * as vscode from 'vscode';
import { chooseRuntime, EngineClient, type Runtime } from '../engine/client';
import type { Progress } from '../protocol/engine-messages';
import { CheckProblem } from '../protocol/report';
import { pathSetting } from './interpreter';

/** The one way in which the editor starts a process, and so the place where trust is enforced. */
export class Engines {
  /** The Node behind the latest engine. */
  runtime: Runtime | undefined;

  constructor(
    private readonly dist: string,
    private readonly output: vscode.OutputChannel,
  ) {}

  create(onProgress?: (progress: Progress) => void): EngineClient {
    requireTrust();
    this.runtime = chooseRuntime({
      setting: pathSetting('nodePath', undefined),
      execPath: process.execPath,
      isElectron: 'electron' in process.versions,
      dist: this.dist,
    });
    const onlyCpu = vscode.workspace.getConfiguration('attnscope').get('engine') === 'cpu';
    return new EngineClient({
      dist: this.dist,
      node: this.runtime.executable,
      env: onlyCpu ? { ATTNSCOPE_ENGINE: 'cpu' } : {},
      output: {
        onText: (text) => {
          this.output.append(text);
        },
      },
      onProgress,
    });
  }
}

export function requireTrust(): void {
  if (vscode.workspace.isTrusted) return;
  throw new CheckProblem({
    code: 'untrusted',
    message: 'Attnscope runs nothing in a workspace that is not trusted.',
    nextStep: 'Trust this workspace if you would run its scripts yourself.',
  });
}
