/** The GPUs of the settings, and this machine's. */
import * as vscode from 'vscode';
import { usage } from '../common/problems';
import { gpuNamed, localGpu } from '../engine/client';
import { faultInLimit, findGpu, type Gpu, GPUS, KNOWN_GPUS, withLimits } from '../model/gpus';
import type { GpuChoices } from '../protocol/tiles';
import { requireTrust } from './engines';
import { plainText } from './plain-text';

const settings = (resource?: vscode.Uri): vscode.WorkspaceConfiguration =>
  vscode.workspace.getConfiguration('attnscope', resource);

function customGpus(resource?: vscode.Uri): Gpu[] {
  const entries = Object.entries(settings(resource).get<object | null>('customGpus') ?? {});
  return entries.map(([name, entry]) => {
    const { like, ...limits } = { ...entry } as Record<string, unknown>;
    const where = `In attnscope.customGpus, "${name}"`;
    const known = typeof like === 'string' ? findGpu(like) : undefined;
    if (!known) throw usage(`${where} is not "like" a known GPU.`, `Name one of ${KNOWN_GPUS}.`);
    const fault = Object.entries(limits)
      .map(([key, value]) => faultInLimit(key, value))
      .find(Boolean);
    if (fault) throw usage(`${where} has a bad limit.`, fault);
    return withLimits(known, name, limits);
  });
}

export async function gpuSetting(resource?: vscode.Uri, given?: string): Promise<Gpu | undefined> {
  const name = (given ?? settings(resource).get('gpu', '')).trim();
  const custom = customGpus(resource);
  if (!name) return undefined;
  const known = findGpu(name, custom);
  if (known) return known;
  if (name.toLowerCase() !== 'local') {
    throw usage(
      `attnscope.gpu names an unknown GPU, "${name}".`,
      `Set it to local, to one of attnscope.customGpus, or to one of ${KNOWN_GPUS}.`,
    );
  }
  requireTrust();
  return gpuNamed(name, custom);
}

/** The GPU in the settings, or else the user's choice. Empty for none, undefined if cancelled. */
export async function askForGpu(resource: vscode.Uri): Promise<string | undefined> {
  const set = settings(resource).get('gpu', '').trim();
  if (set) return set;
  const known = [...customGpus(resource), ...GPUS];
  const choices = [
    ...known.map(({ name, target }) => ({ label: plainText(name), description: target, name })),
    { label: 'None', description: 'predict nothing', name: '' },
  ];
  const title = 'Which GPU does it train on?';
  const placeHolder = "The script runs on the CPU, and that GPU's backend is predicted by replay.";
  return (await vscode.window.showQuickPick(choices, { title, placeHolder }))?.name;
}

let local: Promise<Gpu | undefined> | undefined;

export async function gpuChoices(resource?: vscode.Uri): Promise<GpuChoices> {
  const custom = customGpus(resource);
  return { custom, local: vscode.workspace.isTrusted ? await (local ??= localGpu()) : undefined };
}
