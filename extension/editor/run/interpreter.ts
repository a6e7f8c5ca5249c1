import { resolve } from 'node:path';
import { EXTENSION_ID, PythonEnvironments } from '@vscode/python-environments';
import { PVSC_EXTENSION_ID, PythonExtension } from '@vscode/python-extension';
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { pythonOnPath } from '../../engine/client';
import { withHome } from './launch-variables';

/** From the setting, else Microsoft's Python extensions, else PATH. */
export async function findInterpreter(script: vscode.Uri | undefined): Promise<string | undefined> {
  return (
    pathSetting('pythonPath', script) ??
    (await fromEnvironmentsExtension(script)) ??
    (await fromPythonExtension(script)) ??
    pythonOnPath()
  );
}

export async function chooseInterpreter(): Promise<void> {
  const isSet = pathSetting('pythonPath', vscode.window.activeTextEditor?.document.uri);
  if (vscode.extensions.getExtension(PVSC_EXTENSION_ID) && !isSet)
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

/** While it is in use, the Python extension's own answer can be out of date. */
async function fromEnvironmentsExtension(
  script: vscode.Uri | undefined,
): Promise<string | undefined> {
  const isUsed = vscode.workspace
    .getConfiguration('python')
    .get<boolean>('useEnvironmentsExtension');
  if (!isUsed || !vscode.extensions.getExtension(EXTENSION_ID)) return undefined;
  const environment = await (await PythonEnvironments.api()).getEnvironment(script);
  return environment?.execInfo.run.executable;
}

async function fromPythonExtension(script: vscode.Uri | undefined): Promise<string | undefined> {
  if (!vscode.extensions.getExtension(PVSC_EXTENSION_ID)) return undefined;
  // An extension that failed to start exports nothing.
  const api = (await PythonExtension.api()) as Partial<PythonExtension> | undefined;
  const environments = api?.environments;
  if (!environments) {
    throw usage(
      'The Python extension did not start, so its interpreter is unknown.',
      'Reload the window, or set attnscope.pythonPath.',
    );
  }
  const environment = await environments.resolveEnvironment(
    environments.getActiveEnvironmentPath(script),
  );
  return environment?.executable.uri?.fsPath;
}
