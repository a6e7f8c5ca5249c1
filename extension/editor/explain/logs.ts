/** Where in the editor an error's text can be. */
import { posix } from 'node:path';
import * as vscode from 'vscode';
import { LOG_LIMIT } from '../../common/explanations';
import { usage } from '../../common/problems';
import { messageOf } from '../../model/format';
import { isSame } from '../results/results';

export interface Log {
  title: string;
  /** Absent for a file that is too large to read. */
  text?: string;
}

export async function selectionOrFile(given: vscode.Uri | undefined): Promise<Log> {
  const editor = vscode.window.activeTextEditor;
  // A very large file has a tab, but no editor that an extension can see.
  const tab = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
  const uri =
    given ?? editor?.document.uri ?? (tab instanceof vscode.TabInputText ? tab.uri : undefined);
  if (!uri)
    throw usage(
      'There is no error to explain.',
      'Open a log, or copy the error and run "Explain the Error in the Clipboard".',
    );
  if (!editor || !isSame(editor.document.uri, uri) || editor.selection.isEmpty)
    return wholeFile(uri);
  // Blank lines keep the numbers of the file's lines.
  const above = '\n'.repeat(editor.selection.start.line);
  return {
    title: `${posix.basename(uri.path)} (selection)`,
    text: above + editor.document.getText(editor.selection),
  };
}

export async function wholeFile(uri: vscode.Uri): Promise<Log> {
  const title = posix.basename(uri.path);
  const open = vscode.workspace.textDocuments.find((document) => isSame(document.uri, uri));
  if (open) return { title, text: open.getText() };
  try {
    if ((await vscode.workspace.fs.stat(uri)).size > LOG_LIMIT.bytes) return { title };
    return { title, text: new TextDecoder().decode(await vscode.workspace.fs.readFile(uri)) };
  } catch (error) {
    throw usage(
      `The log cannot be read: ${messageOf(error)}.`,
      'Choose a file that holds the error.',
    );
  }
}

/**
 * The API cannot read a terminal's selection, so this copies it and then restores the clipboard.
 */
export async function terminalSelection(): Promise<Log> {
  const { clipboard } = vscode.env;
  const earlier = await clipboard.readText();
  try {
    await clipboard.writeText('');
    await vscode.commands.executeCommand('workbench.action.terminal.copySelection');
    return { title: 'Terminal', text: await clipboard.readText() };
  } finally {
    await clipboard.writeText(earlier);
  }
}
