/** Asks for the call's options, which a tensor file does not hold. */
import * as vscode from 'vscode';
import type { ReplayRequest } from '../../protocol/engine-messages';
import { chooseFile } from '../dialogs';

export type ReplayOptions = Omit<ReplayRequest, 'file' | 'gpu'> & { gpu?: string };

const CAUSALITY: (vscode.QuickPickItem & { options: ReplayOptions })[] = [
  { label: 'Not causal', options: {} },
  {
    label: 'Causal',
    description: 'from the top left, as is_causal=True',
    options: { causal: true },
  },
  {
    label: 'Causal from the bottom right',
    description: 'as in flash-attn, and with a key cache',
    options: { causal: true, corner: 'bottom-right' },
  },
];

export function chooseTensorFile(): Promise<vscode.Uri | undefined> {
  return chooseFile({
    title: 'Replay Tensors: a file with q, k, v and grad_out',
    openLabel: 'Replay',
    filters: { safetensors: ['safetensors'] },
    defaultUri: vscode.workspace.workspaceFolders?.at(0)?.uri,
  });
}

export async function askReplayOptions(): Promise<ReplayOptions | undefined> {
  const causality = await vscode.window.showQuickPick(CAUSALITY, {
    title: 'Replay Tensors (1 of 2)',
  });
  if (!causality) return undefined;
  const scale = await vscode.window.showInputBox({
    title: 'Replay Tensors (2 of 2)',
    prompt: 'The scale of the scores.',
    placeHolder: 'Leave empty for 1 / sqrt(head dimension)',
    validateInput: (text) =>
      Number.isFinite(Number(text)) ? undefined : 'Give a number, such as 0.125.',
  });
  return scale === undefined
    ? undefined
    : { ...causality.options, scale: scale.trim() ? Number(scale) : undefined };
}
