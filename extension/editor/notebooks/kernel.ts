/** A notebook's live kernel, through the Jupyter extension's published API. */
import * as vscode from 'vscode';
import { CheckProblem, usage } from '../../common/problems';
import { messageOf, truncated } from '../../model/format';
import { pythonString } from '../python-literal';

const JUPYTER = 'ms-toolsai.jupyter';
const ERROR_MIME = 'application/vnd.code.notebook.error';

/** The parts of its `api.d.ts` that are used. */
interface JupyterApi {
  kernels?: { getKernel(notebook: vscode.Uri): Thenable<JupyterKernel | undefined> };
}

interface JupyterKernel {
  language: string;
  executeCode(
    code: string,
    token: vscode.CancellationToken,
  ): AsyncIterable<{ items: vscode.NotebookCellOutputItem[] }>;
}

interface CellText {
  name: string;
  source: string;
}

/** The probe's notebook/editor.py reads it. */
export interface CellRequest {
  cell: CellText;
  others: CellText[];
  capture: string;
  options: string[];
  report_options: string[];
  engine: string[];
  env: Record<string, string>;
}

/** A probe that the kernel has imported stays, since its patches cannot be removed. */
const REQUEST_CHECK = `
import importlib.util, os, sys
if not os.path.isdir(folder):
    raise RuntimeError("attnscope-remote")
sys.path.insert(0, folder)
try:
    import attnscope
finally:
    sys.path.remove(folder)
if not importlib.util.find_spec("attnscope.notebook"):
    raise RuntimeError("attnscope-old")
from attnscope.notebook import editor
attnscope.load_ipython_extension(shell)
editor.request_check(shell, request)
`;
const WITHDRAW = 'from attnscope.notebook import editor; editor.withdraw(shell)';

const REFUSALS = new Map([
  [
    'attnscope-remote',
    usage(
      "The kernel runs on another machine, or in a container, and cannot read this extension's probe.",
      'Install the probe there, run %load_ext attnscope, and begin the cell with %%attnscope.',
    ),
  ],
  [
    'attnscope-old',
    usage(
      'The kernel has imported an older attnscope package, which cannot check cells.',
      'Upgrade or uninstall it, and restart the kernel.',
    ),
  ],
]);

export class Kernel {
  private constructor(private readonly kernel: JupyterKernel) {}

  static async of(notebook: vscode.NotebookDocument): Promise<Kernel> {
    const { kernels } =
      (await vscode.extensions.getExtension<JupyterApi>(JUPYTER)?.activate()) ?? {};
    if (!kernels)
      throw usage(
        'A cell is checked through the Jupyter extension, which is missing or too old.',
        `Install or update ${JUPYTER}.`,
      );
    const kernel = await kernels.getKernel(notebook.uri);
    if (!kernel)
      throw usage(
        "This notebook's kernel has not been started.",
        'Run the cells that this one needs, or any cell, and check again.',
      );
    if (kernel.language.toLowerCase() !== 'python')
      throw usage(`This kernel runs ${kernel.language}.`, 'Select a Python kernel.');
    return new Kernel(kernel);
  }

  /** The next run of that cell is checked. */
  requestCheck(
    probe: string,
    request: CellRequest,
    token: vscode.CancellationToken,
  ): Promise<void> {
    return this.run(REQUEST_CHECK, { folder: probe, request: JSON.stringify(request) }, token);
  }

  /** It waits its turn, so the cell has ended once this has. */
  withdraw(): Promise<void> {
    return this.run(WITHDRAW, {}, new vscode.CancellationTokenSource().token);
  }

  /** In a namespace of its own, so that the user's gets no new names. */
  private async run(
    code: string,
    values: Record<string, string>,
    token: vscode.CancellationToken,
  ): Promise<void> {
    const names = Object.entries(values).map(
      ([name, value]) => `"${name}": ${pythonString(value)}`,
    );
    const namespace = ['"shell": get_ipython()', ...names].join(', ');
    const call = `__import__("builtins").exec(${pythonString(code)}, {${namespace}})`;
    let failure: string | undefined;
    try {
      for await (const { items } of this.kernel.executeCode(call, token)) {
        const error = items.find(({ mime }) => mime === ERROR_MIME);
        if (error) failure = (JSON.parse(new TextDecoder().decode(error.data)) as Error).message;
      }
    } catch (error) {
      failure ??= messageOf(error);
    }
    if (token.isCancellationRequested)
      throw new CheckProblem({
        code: 'cancelled',
        message: 'The check was cancelled before the cell ran.',
        nextStep: 'Check the cell again.',
      });
    if (failure === undefined) return;
    throw (
      REFUSALS.get(failure) ??
      usage(
        `The kernel did not take the check: ${truncated(failure, 300).replace(/\.$/, '')}.`,
        'See that it is running, and that "Jupyter: Manage Access To Jupyter Kernels" allows Attnscope.',
      )
    );
  }
}
