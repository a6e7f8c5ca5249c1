/** How to start a script, from the settings and launch.json. No word of it passes through a shell. */
import { statSync } from 'node:fs';
import { posix, win32 } from 'node:path';
import { layered } from '../../engine/client';
import type { CheckRequest } from '../../protocol/check-request';
import { pathWith, type Variables } from './activation';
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
  /** The setting `python.envFile`. */
  envFile?: string | undefined;
  /** The setting `terminal.integrated.env` for this system. */
  terminalEnv?: Variables | undefined;
  platform?: NodeJS.Platform;
}

export interface LaunchPlan extends Pick<CheckRequest, 'target' | 'cwd' | 'env'> {
  /** The launch.json entry that it follows. */
  configuration?: string;
}

/** The setting wins over launch.json, as every other does. */
export function interpreterFor(context: LaunchContext): string {
  const { variables, settings, chosen } = resolved(context);
  const isChosen = chosen?.python && !isAsked(chosen.python) && !settings.pythonPath.trim();
  return isChosen ? expanded(chosen.python ?? '', variables) : context.python;
}

/** The variables that the editor adds to its terminals. */
export function terminalVariables(context: LaunchContext): Variables {
  return expandedValues(context.terminalEnv ?? {}, resolved(context).variables);
}

/** `inherited` are the variables of a terminal in which the interpreter has been activated. */
export function planLaunch(context: LaunchContext, inherited: Variables = {}): LaunchPlan {
  const { variables, settings, chosen } = resolved(context);
  const { script, workspace, platform, path } = variables;
  const expand = (text: string): string => expanded(text, variables);
  const asPath = (text: string): string => path.resolve(workspace, withHome(expand(text)));
  const python = interpreterFor(context);
  const args = (settings.args.length > 0 ? settings.args : (chosen?.args ?? [])).map(expand);
  const envFile = asPath(chosen?.envFile ?? context.envFile ?? '.env');
  // A virtual environment is often named .env.
  const hasFile = chosen?.envFile ?? statSync(envFile, { throwIfNoEntry: false })?.isFile();
  const before = layered<string | null | undefined>([process.env, inherited], platform);
  const fromFile = hasFile ? readEnvFile(envFile, before) : {};
  // As in the Python extension, the file adds to these lists.
  for (const name of ['PATH', 'PYTHONPATH']) {
    const [own, others] = [fromFile[name], before[name]];
    if (own && others && !own.includes(others)) fromFile[name] = own + path.delimiter + others;
  }
  const given = [chosen?.env ?? {}, settings.env].map((each) => expandedValues(each, variables));
  const env = layered([inherited, fromFile, ...given], platform);
  // The user's own PATH would lose the interpreter's programs.
  if (env.PATH && env.PATH !== inherited.PATH)
    env.PATH = pathWith(python, env.PATH, false, platform);
  const cwd = asPath(settings.cwd || (chosen?.cwd ?? '.'));
  const command = (...parts: string[]): LaunchPlan => ({
    target: { command: parts },
    env,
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

function resolved({ script, platform = process.platform, ...context }: LaunchContext): {
  variables: LaunchVariables;
  settings: ReturnType<typeof launchSettings>;
  chosen: ReturnType<typeof chooseConfiguration>;
} {
  const path = platform === 'win32' ? win32 : posix;
  const workspace = context.workspace ?? path.dirname(script);
  const variables = { script, workspace, platform, path };
  const settings = launchSettings(context.settings);
  const { configurations } = context;
  const chosen = chooseConfiguration(settings.launchConfiguration, configurations, variables);
  return { variables, settings, chosen };
}

function expandedValues(given: Variables, variables: LaunchVariables): Variables {
  return Object.fromEntries(
    Object.entries(given).map(([name, text]) => [name, text && expanded(text, variables)]),
  );
}
