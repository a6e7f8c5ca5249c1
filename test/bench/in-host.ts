/** Runs in a new extension host, and logs its times as JSON. */
import * as vscode from 'vscode';

export interface HostTimes {
  activation: number;
  peerActivation: number;
  /** Of the first request, and of those after an edit. */
  firstLenses: number;
  lenses: number[];
  shortLenses: number[];
  count: number;
}

const EDITS = 9;

async function timed(work: () => Thenable<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

const activate = (id: string) => {
  const extension = vscode.extensions.getExtension(id)!;
  if (extension.isActive) throw new Error(`${id} was active already.`);
  return timed(() => extension.activate());
};

export async function run(): Promise<void> {
  // The window's own start would be in the figures.
  await new Promise((resolve) => setTimeout(resolve, 4000));
  const [activation, peerActivation] = [
    await activate('attnscope.attnscope'),
    await activate('vscode.markdown-language-features'),
  ];
  const folder = vscode.workspace.workspaceFolders![0].uri;
  const [long, short] = ['long.py', 'short.py'].map((name) => vscode.Uri.joinPath(folder, name));
  let count = 0;
  const lensesOf = (uri: vscode.Uri) =>
    timed(async () => {
      const found = await vscode.commands.executeCommand<[]>('vscode.executeCodeLensProvider', uri);
      if (uri === long) count = found.length;
    });
  const afterEdit = async (uri: vscode.Uri) => {
    const edit = new vscode.WorkspaceEdit();
    edit.insert(uri, new vscode.Position(0, 0), '\n');
    await vscode.workspace.applyEdit(edit);
    // So that the editor has coloured the new text.
    await new Promise((resolve) => setTimeout(resolve, 150));
    return lensesOf(uri);
  };
  for (const uri of [short, long]) await vscode.workspace.openTextDocument(uri);
  await new Promise((resolve) => setTimeout(resolve, 2000));
  // The editor's own first request is slow, whoever answers. Attnscope has no part in this one.
  await lensesOf((await vscode.workspace.openTextDocument({ language: 'plaintext' })).uri);
  const firstLenses = await lensesOf(long);
  const [lenses, shortLenses]: number[][] = [[], []];
  for (let time = 0; time < EDITS; time++) {
    lenses.push(await afterEdit(long));
    shortLenses.push(await afterEdit(short));
  }
  const times: HostTimes = { activation, peerActivation, firstLenses, lenses, shortLenses, count };
  console.log(JSON.stringify(times));
}
