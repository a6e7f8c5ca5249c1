/** Which script to run for a file that only defines a model. */
import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import * as vscode from 'vscode';
import { chooseFile } from '../dialogs';
import { plainText } from '../plain-text';
import { isEntryScript, outlineOf } from '../../python/outline';

const FILES_SEARCHED = 2000;
const LARGEST_FILE_PARSED = 2 ** 20;
const NOT_SOURCE = '**/{node_modules,site-packages,.git,.venv,venv,.tools,__pycache__}/**';

interface Choice extends vscode.QuickPickItem {
  uri?: vscode.Uri;
}

export class EntryScripts {
  constructor(private readonly memory: vscode.Memento) {}

  remembered(file: vscode.Uri): vscode.Uri | undefined {
    const path = this.memory.get<string>(keyOf(file));
    return path && existsSync(path) ? vscode.Uri.file(path) : undefined;
  }

  async scriptFor(file: vscode.Uri): Promise<vscode.Uri | undefined> {
    const remembered = this.remembered(file);
    if (remembered) return remembered;
    const document = await vscode.workspace.openTextDocument(file);
    return isEntryScript(outlineOf(document.getText())) ? file : this.choose(file);
  }

  async choose(file: vscode.Uri): Promise<vscode.Uri | undefined> {
    const choice = await vscode.window.showQuickPick(choicesFor(file), {
      title: `Which script runs ${plainText(basename(file.fsPath))}?`,
      placeHolder: 'The script that you start training with. Attnscope remembers it for this file.',
    });
    if (!choice) return undefined;
    const script =
      choice.uri ?? (await chooseFile({ filters: { Python: ['py'] }, openLabel: 'Choose' }));
    if (script) await this.memory.update(keyOf(file), script.fsPath);
    return script;
  }
}

function keyOf(file: vscode.Uri): string {
  return `entryScript:${file.fsPath}`;
}

/** Scripts that import the file come first, then those that train. */
async function choicesFor(file: vscode.Uri): Promise<Choice[]> {
  const stem = basename(file.fsPath, '.py');
  const module = stem === '__init__' ? basename(dirname(file.fsPath)) : stem;
  const ranked: { rank: number; choice: Choice }[] = [];
  for (const uri of await vscode.workspace.findFiles('**/*.py', NOT_SOURCE, FILES_SEARCHED)) {
    const bytes = await vscode.workspace.fs.readFile(uri).then(undefined, () => undefined);
    if (!bytes || bytes.length > LARGEST_FILE_PARSED || uri.fsPath === file.fsPath) continue;
    const { runs, targets, imports } = outlineOf(new TextDecoder().decode(bytes));
    const importsIt = imports.some((path) => path.split('.').includes(module));
    const trains = targets.some(({ kind }) => kind === 'training');
    if (!runs && !importsIt) continue;
    const description = [importsIt && `imports ${module}`, trains && 'trains']
      .filter(Boolean)
      .join(', ');
    const choice = {
      uri,
      label: plainText(vscode.workspace.asRelativePath(uri)),
      description: plainText(description),
    };
    ranked.push({ rank: 4 * Number(runs) + 2 * Number(importsIt) + Number(trains), choice });
  }
  ranked.sort((a, b) => b.rank - a.rank || a.choice.label.localeCompare(b.choice.label));
  return [
    ...ranked.map(({ choice }) => choice),
    {
      uri: file,
      label: plainText(vscode.workspace.asRelativePath(file)),
      description: 'this file itself',
    },
    { label: '$(folder-opened) Browse…' },
  ];
}
