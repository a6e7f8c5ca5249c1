/** How to start a script, from the settings and launch.json. No word of it passes through a shell. */
import { posix, win32 } from 'node:path';
import { layered } from '../../engine/client';
import type { CheckRequest } from '../../protocol/check-request';
import { chooseConfiguration, launchSettings, readEnvFile } from './launch-settings';
import { expanded, isAsked, type LaunchVariables, withHome } from './launch-variables';

export interface LaunchContext {
  script: string;
  python: string;
  workspace: string | undefined;
  /** The `attnscope` section. */
  settings: unknown;
  /** The entries of launch.json. */
  configurations: unknown[];
  platform?: NodeJS.Platform;
}

export interface LaunchPlan extends Pick<CheckRequest, 'target' | 'cwd' | 'env'> {
  /** The launch.json entry that it follows. */
  configuration?: string;
}

export function planLaunch(context: LaunchContext): LaunchPlan {
  const { script, platform = process.platform } = context;
  const path = platform === 'win32' ? win32 : posix;
  const workspace = context.workspace ?? path.dirname(script);
  const variables = { script, workspace, platform, path };
  const settings = launchSettings(context.settings);
  const expand = (text: string): string => expanded(text, variables);
  const asPath = (text: string): string => path.resolve(workspace, withHome(expand(text)));
  const chosen = chooseConfiguration(
    settings.launchConfiguration,
    context.configurations,
    variables,
  );
  const python = chosen?.python && !isAsked(chosen.python) ? expand(chosen.python) : context.python;
  const args = (settings.args.length > 0 ? settings.args : (chosen?.args ?? [])).map(expand);
  const given = [chosen?.env ?? {}, settings.env].flatMap((each) => Object.entries(each));
  const env = layered(
    [
      chosen?.envFile ? readEnvFile(asPath(chosen.envFile)) : {},
      Object.fromEntries(given.map(([name, text]) => [name, text && expand(text)])),
    ],
    platform,
  );
  const cwd = asPath(settings.cwd || (chosen?.cwd ?? '.'));
  const command = (...parts: string[]): LaunchPlan => ({
    target: { command: parts },
    env: {
      ...env,
      PATH: [...launcherFolders(python, variables), env.PATH ?? process.env.PATH].join(
        path.delimiter,
      ),
    },
    cwd,
    configuration: chosen?.name,
  });
  if (settings.launcher.length > 0) {
    const [program, ...options] = settings.launcher.map(expand);
    return command(program === 'python' ? python : program, ...options, script, ...args);
  }
  const pythonArgs = chosen?.pythonArgs.map(expand) ?? [];
  if (chosen?.module) return command(python, ...pythonArgs, '-m', expand(chosen.module), ...args);
  const program = chosen?.program ? path.resolve(cwd, expand(chosen.program)) : script;
  if (pythonArgs.length > 0) return command(python, ...pythonArgs, program, ...args);
  return { target: { python, script: program, args }, cwd, env, configuration: chosen?.name };
}

/** Where torchrun and accelerate are, since the interpreter's environment is not activated. */
function launcherFolders(python: string, { path, platform }: LaunchVariables): string[] {
  if (!path.isAbsolute(python)) return [];
  const folder = path.dirname(python);
  // On Windows only a venv keeps them beside the interpreter.
  return platform === 'win32' ? [folder, path.join(folder, 'Scripts')] : [folder];
}
