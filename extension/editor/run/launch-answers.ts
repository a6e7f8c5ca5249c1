/** The arguments and working folder that the user was asked for, remembered for each script. */
import * as vscode from 'vscode';
import { chooseFile } from '../dialogs';
import { plainText } from '../plain-text';
import { nameOf } from '../results/result';
import type { LaunchContext, LaunchPlan } from './launch-plan';

type Name = 'args' | 'cwd';

/** An answer holds until the setting or the launch.json that it overrides is changed. */
type Answers = Partial<Record<Name, { value: string; overrides: string }>>;

export class LaunchAnswers {
  constructor(private readonly memory: vscode.Memento) {}

  async planFor(script: vscode.Uri, python: string): Promise<LaunchPlan> {
    const { interpreterFor, planLaunch, terminalVariables } = await import('./launch-plan');
    const { activated } = await import('./activation');
    const context = configuredFor(script);
    const answered = (['args', 'cwd'] as const).flatMap((name) => {
      const value = this.answer(script, name);
      return value ? [[name, value] as const] : [];
    });
    const settings = { ...(context.settings as object), ...Object.fromEntries(answered) };
    const whole = { ...context, python, settings };
    return planLaunch(whole, await activated(interpreterFor(whole), terminalVariables(whole)));
  }

  /** Each of these two returns whether the user answered. */
  async askForArguments(script: vscode.Uri): Promise<boolean> {
    const value = await vscode.window.showInputBox({
      title: plainText(`Arguments for ${nameOf(script)}`),
      prompt: 'As you type them in a terminal. They are remembered for this script.',
      value: this.answer(script, 'args'),
      ignoreFocusOut: true,
    });
    return this.remember(script, 'args', value?.trim());
  }

  async askForFolder(script: vscode.Uri): Promise<boolean> {
    const folder = await chooseFile({
      title: plainText(`Working folder for ${nameOf(script)}`),
      openLabel: 'Run Here',
      defaultUri: vscode.Uri.joinPath(script, '..'),
      canSelectFolders: true,
      canSelectFiles: false,
    });
    return this.remember(script, 'cwd', folder?.fsPath);
  }

  private answer(script: vscode.Uri, name: Name): string | undefined {
    const answer = this.memory.get<Answers>(keyOf(script))?.[name];
    const isCurrent = answer?.overrides === overriddenBy(name, script);
    return isCurrent ? answer.value : undefined;
  }

  private async remember(script: vscode.Uri, name: Name, value?: string): Promise<boolean> {
    if (value === undefined) return false;
    await this.memory.update(keyOf(script), {
      ...this.memory.get<Answers>(keyOf(script)),
      [name]: { value, overrides: overriddenBy(name, script) },
    });
    return true;
  }
}

function keyOf(script: vscode.Uri): string {
  return `launchAnswers:${script.fsPath}`;
}

function configuredFor(script: vscode.Uri): Omit<LaunchContext, 'python'> {
  const system = { win32: 'windows', darwin: 'osx' }[process.platform as string] ?? 'linux';
  const all = vscode.workspace.getConfiguration(undefined, script);
  return {
    script: script.fsPath,
    workspace: vscode.workspace.getWorkspaceFolder(script)?.uri.fsPath,
    settings: all.get('attnscope'),
    envFile: all.get('python.envFile'),
    terminalEnv: all.get(`terminal.integrated.env.${system}`),
    configurations: vscode.workspace.getConfiguration('launch', script).get('configurations', []),
  };
}

function overriddenBy(name: Name, script: vscode.Uri): string {
  const { settings, configurations } = configuredFor(script);
  const stem = nameOf(script).replace(/\.py$/, '');
  const entries = configurations.filter((entry) => JSON.stringify(entry).includes(stem));
  const holders = [settings, ...entries] as (Record<string, unknown> | null)[];
  return JSON.stringify(holders.flatMap((each) => each?.[name] ?? []));
}
