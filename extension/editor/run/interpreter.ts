import { resolve } from 'node:path';
import { PVSC_EXTENSION_ID, PythonExtension } from '@vscode/python-extension';
import * as vscode from 'vscode';
import { pythonOnPath } from '../../engine/client';
import { withHome } from './launch-variables';

/** From the Python extension, else the setting, else PATH. */
export async function findInterpreter(script: vscode.Uri | undefined): Promise<string | undefined> {
  return (await fromPythonExtension(script)) ?? pathSetting('pythonPath', script) ?? pythonOnPath();
}

export async function chooseInterpreter(): Promise<void> {
  if (vscode.extensions.getExtension(PVSC_EXTENSION_ID))
    await vscode.commands.executeCommand('python.setInterpreter');
  else
    await vscode.commands.executeCommand('workbench.action.openSettings', 'attnscope.pythonPath');
}

/** A program's path as people type it: quoted, under `~`, or relative to the workspace. */
export function pathSetting(
  name: 'pythonPath' | 'nodePath',
  scope: vscode.Uri | undefined,
): string | undefined {
  const typed = vscode.workspace
    .getConfiguration('attnscope', scope)
    .get(name, '')
    .trim()
    .replace(/^(["'])(.*)\1$/, '$2');
  if (!/[\\/]/.test(typed)) return typed || undefined;
  const folder =
    (scope && vscode.workspace.getWorkspaceFolder(scope)) ??
    vscode.workspace.workspaceFolders?.at(0);
  const root = folder?.uri.fsPath ?? '';
  return resolve(
    root,
    withHome(typed).replace('${workspaceFolder}', () => root),
  );
}

async function fromPythonExtension(script: vscode.Uri | undefined): Promise<string | undefined> {
  if (!vscode.extensions.getExtension(PVSC_EXTENSION_ID)) return undefined;
  const { environments } = await PythonExtension.api();
  const environment = await environments.resolveEnvironment(
    environments.getActiveEnvironmentPath(script),
  );
  return environment?.executable.uri?.fsPath;
}
