/** The kernels of the workspace, as items of the Testing view. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { kernelsIn } from '../../python/kernels';
import { plainText } from '../plain-text';

const MOST_FILES = 2000;
const LARGEST_FILE = 2 ** 20;
const NOT_OWN = '**/{site-packages,node_modules,.venv,venv,.git,__pycache__}/**';
const TYPING_PAUSE_MS = 300;

export interface Located {
  name: string;
  line: number;
}

/** A kernel's results are filed under its file, with its name as the fragment. */
export function subjectOf(file: vscode.Uri, name: string): vscode.Uri {
  return file.with({ fragment: name });
}

function locatedIn(text: string): Located[] {
  return kernelsIn(text).map(({ name, offset }) => ({
    name,
    line: text.slice(0, offset).split('\n').length - 1,
  }));
}

export class KernelItems implements vscode.Disposable {
  private readonly parsed = new WeakMap<
    vscode.TextDocument,
    { version: number; kernels: Located[] }
  >();
  private readonly subscriptions: vscode.Disposable[];
  private pause: NodeJS.Timeout | undefined;

  constructor(private readonly controller: vscode.TestController) {
    controller.resolveHandler = controller.refreshHandler = () => this.readWorkspace();
    const watcher = vscode.workspace.createFileSystemWatcher('**/*.py', true, true);
    this.subscriptions = [
      watcher,
      watcher.onDidDelete((uri) => {
        this.list(uri, []);
      }),
      vscode.workspace.onDidOpenTextDocument((document) => {
        this.readDocument(document);
      }),
      vscode.workspace.onDidChangeTextDocument(({ document }) => {
        clearTimeout(this.pause);
        this.pause = setTimeout(this.readDocument.bind(this, document), TYPING_PAUSE_MS);
      }),
    ];
    for (const document of vscode.workspace.textDocuments) this.readDocument(document);
  }

  in(document: vscode.TextDocument): Located[] {
    const known = this.parsed.get(document);
    if (known?.version === document.version) return known.kernels;
    const kernels = locatedIn(document.getText());
    this.parsed.set(document, { version: document.version, kernels });
    return kernels;
  }

  /** Also for a name that no lens shows, such as a variable's. */
  itemFor(file: vscode.Uri, name: string): vscode.TestItem {
    const { controller } = this;
    const [fileId, id] = [file, subjectOf(file, name)].map(String);
    const parent =
      controller.items.get(fileId) ??
      controller.createTestItem(fileId, plainText(basename(file.fsPath)), file);
    const item = parent.children.get(id) ?? controller.createTestItem(id, name, file);
    controller.items.add(parent);
    parent.children.add(item);
    return item;
  }

  dispose(): void {
    clearTimeout(this.pause);
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private readDocument(document: vscode.TextDocument): void {
    const { languageId, uri } = document;
    const isOwn = uri.scheme === 'file' && !/[\\/](site|dist)-packages[\\/]/.test(uri.fsPath);
    if (languageId === 'python' && isOwn) this.list(uri, this.in(document));
  }

  private async readWorkspace(): Promise<void> {
    const { fs, textDocuments } = vscode.workspace;
    for (const uri of await vscode.workspace.findFiles('**/*.py', NOT_OWN, MOST_FILES)) {
      if (textDocuments.some((open) => open.uri.fsPath === uri.fsPath)) continue;
      const bytes = await fs.readFile(uri).then(undefined, () => new Uint8Array());
      if (bytes.length <= LARGEST_FILE) this.list(uri, locatedIn(new TextDecoder().decode(bytes)));
    }
  }

  private list(file: vscode.Uri, kernels: Located[]): void {
    const items = kernels.map(({ name, line }) =>
      Object.assign(this.itemFor(file, name), { range: new vscode.Range(line, 0, line, 0) }),
    );
    if (items.length > 0) items[0].parent?.children.replace(items);
    else this.controller.items.delete(String(file));
  }
}
