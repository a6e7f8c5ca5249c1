/** The commands for a paused Python debug session. */
import * as vscode from 'vscode';
import { CheckProblem, usage } from '../../common/problems';
import { truncated } from '../../model/format';
import type { TensorReading } from '../../protocol/paused';
import { type Feature, registerCommands } from '../feature';
import { present } from '../results/present';
import { PausedFrame } from './frame';
import { pausedLine } from './line';
import { Questions } from './questions';
import { replayAt } from './replay';

/** What the menus of Variables and Watch pass. Watch passes a list. */
interface Clicked {
  variable?: { name?: string; evaluateName?: string };
}

export const pausedCommands: Feature = (services) => {
  const panel = services.createPanel('tensor');
  const read = async (expression: string, at?: number[]): Promise<TensorReading> => {
    const frame = await PausedFrame.selected();
    const progress = { location: vscode.ProgressLocation.Window, title: 'Reading the tensor' };
    const tensor = await vscode.window.withProgress(progress, () =>
      new Questions(services.engines.dist, frame).tensor(expression, at),
    );
    return { expression, tensor, place: (await pausedLine(frame))?.place };
  };
  return registerCommands({
    async showTensor(given?: string | Clicked | Clicked[]) {
      const expression =
        typeof given === 'string' ? given : await expressionOf([given].flat().at(0));
      if (!expression?.trim()) return;
      const content = { type: 'tensor' as const, reading: await read(expression) };
      panel.show({
        title: truncated(expression, 40),
        content,
        async readTensor(at) {
          try {
            content.reading = await read(expression, at);
            return { type: 'tensor-read', reading: content.reading };
          } catch (error) {
            if (!(error instanceof CheckProblem)) throw error;
            return { type: 'tensor-read', failure: error.problem.message };
          }
        },
      });
    },
    async replayPaused() {
      const result = await replayAt(services, await PausedFrame.selected());
      return present(services.resultPanel, result, result?.source !== undefined);
    },
  });
};

async function expressionOf(clicked: Clicked | undefined): Promise<string | undefined> {
  if (clicked?.variable) {
    const { name = 'That row', evaluateName } = clicked.variable;
    if (evaluateName) return evaluateName;
    throw usage(
      `${name} has no expression that leads to it.`,
      'Choose a variable, or add one to Watch.',
    );
  }
  await PausedFrame.selected();
  const editor = vscode.window.activeTextEditor;
  const range = editor?.selection.isEmpty
    ? editor.document.getWordRangeAtPosition(editor.selection.active)
    : editor?.selection;
  return vscode.window.showInputBox({
    title: 'Show Tensor',
    prompt: 'An expression in the selected frame, such as q or self.bias[0].',
    value: range && editor?.document.getText(range),
  });
}
