/**
 * Stands in for the Jupyter and Python Debugger extensions, which no package registry has. It runs
 * cells in a real ipykernel, offers the Jupyter extension's `kernels` API, and starts real debugpy.
 */
import { dirname } from 'node:path';
import * as vscode from 'vscode';
import { type KernelLaunch, type Message, startKernel } from './kernel';

declare const LAUNCH: KernelLaunch;

const { NotebookCellOutputItem: Item } = vscode;
const kernels = new Map<string, ReturnType<typeof startKernel>>();

function itemsOf({ type, content }: Message): vscode.NotebookCellOutputItem[] {
  const { name, text = '', data = {}, ename = '', evalue = '', traceback = [] } = content;
  if (type === 'stream') return [name === 'stderr' ? Item.stderr(text) : Item.stdout(text)];
  if (type === 'error')
    return [Item.error({ name: ename, message: evalue, stack: traceback.join('\n') })];
  return Object.entries(data).map(([mime, value]) => Item.text(value, mime));
}

export function activate() {
  const controller = vscode.notebooks.createNotebookController(
    'real',
    'jupyter-notebook',
    'ipykernel',
  );
  controller.supportsExecutionOrder = true;
  controller.interruptHandler = ({ uri }) => void kernels.get(uri.path)?.interrupt();
  controller.executeHandler = async (cells, { uri }) => {
    const kernel = kernels.get(uri.path) ?? startKernel(LAUNCH, dirname(uri.fsPath));
    kernels.set(uri.path, kernel);
    for (const cell of cells) {
      const execution = controller.createNotebookCellExecution(cell);
      execution.start(Date.now());
      void execution.clearOutput();
      const { content } = await kernel.execute(cell.document.getText(), true, (message) => {
        const items = itemsOf(message);
        if (items.length > 0) void execution.appendOutput(new vscode.NotebookCellOutput(items));
      });
      execution.executionOrder = content.execution_count;
      execution.end(content.status === 'ok', Date.now());
    }
  };
  const prefer = (notebook: vscode.NotebookDocument) =>
    controller.updateNotebookAffinity(notebook, vscode.NotebookControllerAffinity.Preferred);
  vscode.workspace.notebookDocuments.forEach(prefer);
  vscode.workspace.onDidOpenNotebookDocument(prefer);

  vscode.debug.registerDebugAdapterDescriptorFactory('debugpy', {
    createDebugAdapterDescriptor: () =>
      new vscode.DebugAdapterExecutable(LAUNCH.python, ['-m', 'debugpy.adapter'], {
        env: LAUNCH.env as Record<string, string>,
      }),
  });

  return {
    kernels: {
      async getKernel(uri: vscode.Uri) {
        const kernel = kernels.get(uri.path);
        return (
          kernel && {
            language: 'python',
            async *executeCode(code: string) {
              const messages: Message[] = [];
              await kernel.execute(code, false, (message) => messages.push(message));
              yield* messages.map((message) => ({ items: itemsOf(message) }));
            },
          }
        );
      },
    },
  };
}
