/** Marks captures in the Explorer, and offers to open them there. */
import { access } from 'node:fs/promises';
import { join } from 'node:path';
import * as vscode from 'vscode';

export function showCapturesInExplorer(): vscode.Disposable {
  const known = new Set<string>();
  // The Explorer asks about each row that it shows, so the workspace is never searched.
  const decorations = vscode.window.registerFileDecorationProvider({
    async provideFileDecoration(uri) {
      if (!(await isCapture(uri))) return undefined;
      // A menu's `resourcePath` is spelt in one way locally, and in the other on a remote.
      known.add(uri.fsPath).add(uri.path);
      await vscode.commands.executeCommand('setContext', 'attnscope.captures', [...known]);
      return new vscode.FileDecoration('A', 'An Attnscope capture: right-click to open it');
    },
  });
  const lens = vscode.languages.registerCodeLensProvider(
    { scheme: 'file', pattern: '**/manifest.json' },
    {
      async provideCodeLenses({ uri }) {
        const command = {
          title: 'Open this capture',
          command: 'attnscope.openCapture',
          arguments: [uri],
        };
        const isOurs = await isCapture(vscode.Uri.joinPath(uri, '..'));
        return isOurs ? [new vscode.CodeLens(new vscode.Range(0, 0, 0, 0), command)] : [];
      },
    },
  );
  return vscode.Disposable.from(decorations, lens);
}

async function isCapture({ scheme, fsPath }: vscode.Uri): Promise<boolean> {
  if (scheme !== 'file') return false;
  const parts = ['manifest.json', 'processes'].map((name) => access(join(fsPath, name)));
  return (await Promise.allSettled(parts)).every(({ status }) => status === 'fulfilled');
}
