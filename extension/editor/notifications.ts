import * as vscode from 'vscode';
import type { Problem } from '../protocol/report';
import { chooseInterpreter } from './interpreter';
import { plainText } from './plain-text';

interface Action extends vscode.MessageItem {
  run: () => Thenable<unknown>;
}

function command(title: string, id: string, ...args: unknown[]): Action {
  return { title, run: () => vscode.commands.executeCommand(id, ...args) };
}

/** One message, with the next step as a button. `undiagnosed` is a capture that can still be read. */
export async function showProblem(problem: Problem, undiagnosed?: string | null): Promise<void> {
  const text = plainText(`${problem.message} ${problem.nextStep}`);
  const actions = actionsFor(problem, undiagnosed);
  const chosen = await (problem.code === 'cancelled'
    ? vscode.window.showInformationMessage(text, ...actions)
    : vscode.window.showErrorMessage(text, ...actions));
  await chosen?.run();
}

function actionsFor({ code }: Problem, undiagnosed: string | null | undefined): Action[] {
  const showOutput = command('Show Output', 'attnscope.showOutput');
  const diagnose = undiagnosed
    ? [command('Diagnose What Was Captured', 'attnscope.openCapture', vscode.Uri.file(undiagnosed))]
    : [];
  switch (code) {
    case 'untrusted':
      return [command('Manage Workspace Trust', 'workbench.trust.manage')];
    case 'no-python':
    case 'no-torch':
      return [{ title: 'Choose Interpreter', run: chooseInterpreter }];
    case 'cancelled':
      return diagnose;
    case 'engine-stopped':
      return [...diagnose, showOutput];
    case 'usage':
    case 'bad-capture':
    case 'bad-tensors':
      return [];
    default:
      return [showOutput];
  }
}
