/** The selected frame of a paused Python debug session, through the Debug Adapter Protocol. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { messageOf, truncated } from '../../model/format';
import { CELL_SCHEME } from '../notebooks/documents';

/** The Python Debugger extension, its forerunner, and the Jupyter extension's "Debug Cell". */
const PYTHON_DEBUGGERS = /^(debugpy|python|Python (Kernel|Interactive Window) Debug Adapter)$/;

interface StackTrace {
  stackFrames: { id: number; line: number; source?: { path?: string } }[];
}

/** A cell's source comes as a URI, and so does a file's in a remote window. */
function uriOf(path: string): vscode.Uri {
  if (path.startsWith(`${CELL_SCHEME}:`)) return vscode.Uri.parse(path);
  return vscode.Uri.file(path.startsWith('vscode-remote:') ? vscode.Uri.parse(path).path : path);
}

export class PausedFrame {
  private constructor(
    private readonly frame: vscode.DebugStackFrame,
    /** Its source and line, from 1. Undefined for code that has no file. */
    readonly place: { uri: vscode.Uri; line: number } | undefined,
  ) {}

  static async selected(): Promise<PausedFrame> {
    const frame = vscode.debug.activeStackItem;
    const notPaused = usage(
      'No Python program is paused.',
      'Stop at a breakpoint, and select a frame in the Call Stack.',
    );
    if (!(frame instanceof vscode.DebugStackFrame) || !PYTHON_DEBUGGERS.test(frame.session.type))
      throw notPaused;
    const trace: unknown = await frame.session
      .customRequest('stackTrace', { threadId: frame.threadId })
      .then(undefined, () => ({ stackFrames: [] }));
    const { stackFrames } = trace as StackTrace;
    const own = stackFrames.find(({ id }) => id === frame.frameId);
    if (!own) throw notPaused;
    const path = own.source?.path;
    return new PausedFrame(frame, path ? { uri: uriOf(path), line: own.line } : undefined);
  }

  /** Resolves to the error's last line, if the expression raises. */
  async evaluate(expression: string): Promise<string | undefined> {
    const { session, frameId } = this.frame;
    try {
      await session.customRequest('evaluate', { expression, frameId, context: 'watch' });
      return undefined;
    } catch (error) {
      return truncated(messageOf(error).trim().split('\n').at(-1) ?? '', 400);
    }
  }
}
