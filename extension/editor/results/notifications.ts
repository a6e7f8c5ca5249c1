import * as vscode from 'vscode';
import type { Problem } from '../../protocol/report';
import { plainText } from '../plain-text';
import { chooseInterpreter } from '../run/interpreter';
import type { Result, RunOptions } from './result';

interface Action extends vscode.MessageItem {
  run: () => Thenable<unknown>;
}

function command(title: string, id: string, ...args: unknown[]): Action {
  return { title, run: () => vscode.commands.executeCommand(id, ...args) };
}

/** One message, with the next step as a button. */
export async function showProblem(problem: Problem, result?: Result): Promise<void> {
  const text = plainText(`${problem.message} ${problem.nextStep}`);
  const actions = actionsFor(problem, result);
  const chosen = await (problem.code === 'cancelled'
    ? vscode.window.showInformationMessage(text, ...actions)
    : vscode.window.showErrorMessage(text, ...actions));
  await chosen?.run();
}

export async function offerComparison(result: Result): Promise<void> {
  const { verdict, coverage } = result.report;
  if (verdict !== 'clean' || coverage.compiled !== 'stand-ins') return;
  const actions = rerun('Compare with the Compiled Code', 'checkCompiled', result, {
    watch: false,
  });
  if (actions.length === 0) return;
  const text =
    'Eager stand-ins were checked in place of the code under torch.compile. Some gradients go wrong only when compiled.';
  await (await vscode.window.showInformationMessage(text, ...actions))?.run();
}

/** A capture that was opened has no script to run. */
function rerun(title: string, name: string, result?: Result, change?: RunOptions): Action[] {
  if (result?.origin.kind !== 'script') return [];
  return [
    command(title, `attnscope.${name}`, result.subject, { ...result.origin.options, ...change }),
  ];
}

function actionsFor({ code, needs }: Problem, result: Result | undefined): Action[] {
  const { engine, capture, coverage } = result?.report ?? {};
  const undiagnosed = engine?.kind === 'none' && capture;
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
    case 'no-cuda':
      return [...rerun('Run on the CPU', 'checkOnCpu', result), showOutput];
    case 'not-compared':
      return coverage?.compiled === 'compiled'
        ? rerun('Check Eager Stand-ins', 'check', result, { compile: 'eager', watch: false })
        : [showOutput];
    case 'script-failed':
      return [
        ...(needs === 'arguments' ? rerun('Enter Arguments…', 'setArguments', result) : []),
        ...(needs === 'folder' ? rerun('Choose Working Folder…', 'setWorkingFolder', result) : []),
        showOutput,
      ];
    case 'cancelled':
      return diagnose;
    case 'engine-stopped':
      return [...diagnose, showOutput];
    case 'usage':
    case 'not-reproducible':
    case 'bad-capture':
    case 'bad-tensors':
      return [];
    default:
      return [showOutput];
  }
}
