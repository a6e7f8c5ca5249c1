/** How to start a script, from the settings and launch.json. No word of it passes through a shell. */
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { type PlatformPath, posix, win32 } from 'node:path';
import { parse as parseEnvFile } from 'dotenv';
import { parseArgsStringToArgv } from 'string-argv';
import * as z from 'zod';
import { layered } from '../engine/client';
import { messageOf } from '../model/format';
import type { CheckRequest } from '../protocol/engine-messages';
import { usage } from '../protocol/report';

const word = z.union([z.string(), z.number()]).transform(String);
const words = z.union([z.array(word), z.string().transform((line) => parseArgsStringToArgv(line))]);
const variables = z.record(z.string(), z.union([z.null(), word, z.boolean().transform(String)]));

const settingsSchema = z.object({
  launcher: words.default([]),
  args: words.default([]),
  cwd: z.string().default(''),
  env: variables.default({}),
  launchConfiguration: z.string().default(''),
});

const configurationSchema = z.object({
  name: z.string(),
  program: z.string().optional(),
  module: z.string().optional(),
  python: z.string().optional(),
  pythonArgs: words.default([]),
  args: words.default([]),
  cwd: z.string().optional(),
  env: variables.default({}),
  envFile: z.string().optional(),
});
type Configuration = z.infer<typeof configurationSchema>;

export interface LaunchContext {
  script: string;
  python: string;
  workspace: string | undefined;
  /** The `attnscope` section. */
  settings: unknown;
  /** Those of launch.json. */
  configurations: unknown[];
  platform?: NodeJS.Platform;
}

/** An entry of launch.json can hold, under these names, what differs on one system. */
const SYSTEM_SECTIONS: Partial<Record<NodeJS.Platform, string>> = {
  win32: 'windows',
  darwin: 'osx',
  linux: 'linux',
};

type Surroundings = LaunchContext & {
  workspace: string;
  platform: NodeJS.Platform;
  path: PlatformPath;
};

export interface LaunchPlan extends Pick<CheckRequest, 'target' | 'cwd' | 'env'> {
  /** The launch.json entry that it follows. */
  configuration?: string | undefined;
}

export function planLaunch(context: LaunchContext): LaunchPlan {
  const { script, platform = process.platform } = context;
  const path = platform === 'win32' ? win32 : posix;
  const workspace = context.workspace ?? path.dirname(script);
  const surroundings = { ...context, workspace, platform, path };
  const settings = parsed(settingsSchema, context.settings, 'The setting attnscope');
  const expand = (text: string): string => expanded(text, surroundings);
  const asPath = (text: string): string =>
    path.resolve(workspace, expand(text).replace(/^~(?=$|[\\/])/, homedir));
  const chosen = chooseConfiguration(settings.launchConfiguration, surroundings);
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
      PATH: [...launcherFolders(python, surroundings), env.PATH ?? process.env.PATH].join(
        path.delimiter,
      ),
    },
    ...{ cwd, configuration: chosen?.name },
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
function launcherFolders(python: string, { path, platform }: Surroundings): string[] {
  if (!path.isAbsolute(python)) return [];
  const folder = path.dirname(python);
  // On Windows only a venv keeps them beside the interpreter.
  return platform === 'win32' ? [folder, path.join(folder, 'Scripts')] : [folder];
}

/** The one that the setting names, else the first for Python that names this script. */
function chooseConfiguration(
  name: string,
  { script, configurations, workspace, path, platform }: Surroundings,
): Configuration | undefined {
  const ofPython = z.looseObject({
    type: z.enum(['python', 'debugpy']),
    request: z.literal('launch').optional(),
    name: z.string(),
  });
  const entries = configurations
    .flatMap((each) => ofPython.safeParse(each).data ?? [])
    .map((entry) => ({
      ...entry,
      ...(entry[SYSTEM_SECTIONS[platform] ?? ''] as object | undefined),
    }));
  const namesScript = (entry: unknown): boolean => {
    const {
      program,
      module,
      args = [],
      cwd = '.',
    } = configurationSchema.safeParse(entry).data ?? {};
    const asModule = module && `${module.replaceAll('.', path.sep)}.py`;
    // `${file}` is whatever is open, so its arguments may be another script's.
    const known = (text: string): string => text.replaceAll('${workspaceFolder}', () => workspace);
    const isLauncher = module !== undefined || !program?.endsWith('.py');
    // On Windows, equal paths can differ in case: the editor writes the drive's letter small.
    const isScript = (text: string): boolean =>
      path.relative(path.resolve(workspace, known(cwd), known(text.split('::')[0])), script) === '';
    return [program, asModule, ...(isLauncher ? args : [])].some((text) => text && isScript(text));
  };
  const found = entries.find(name ? (entry) => entry.name === name : namesScript);
  if (name && !found) {
    throw usage(
      `attnscope.launchConfiguration names "${name}", and launch.json has no such Python entry.`,
      'Correct the name, or empty the setting.',
    );
  }
  return found && parsed(configurationSchema, found, `In launch.json, "${found.name}"`);
}

function parsed<T>(schema: z.ZodType<T>, value: unknown, where: string): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  throw usage(`${where}.${path.join('.')} cannot be used (${message}).`, 'Correct it.');
}

function isAsked(text: string): boolean {
  return /\$\{(command|input|config):/.test(text);
}

function expanded(text: string, { script, workspace, path }: Surroundings): string {
  const known = new Map(
    Object.entries({
      workspaceFolder: workspace,
      workspaceRoot: workspace,
      workspaceFolderBasename: path.basename(workspace),
      file: script,
      fileDirname: path.dirname(script),
      fileBasename: path.basename(script),
      fileBasenameNoExtension: path.basename(script, path.extname(script)),
      relativeFile: path.relative(workspace, script),
      relativeFileDirname: path.relative(workspace, path.dirname(script)),
      userHome: homedir(),
      pathSeparator: path.sep,
      '/': path.sep,
    }),
  );
  return text.replace(/\$\{([^}]*)\}/g, (whole, name: string) => {
    if (isAsked(whole))
      throw usage(`Attnscope cannot fill in ${whole}.`, 'Write the value, or set attnscope.args.');
    // Hydra's overrides use the same braces, so an unknown one stays as it is.
    return name.startsWith('env:')
      ? (process.env[name.slice(4)] ?? '')
      : (known.get(name) ?? whole);
  });
}

function readEnvFile(path: string): Record<string, string> {
  try {
    return parseEnvFile(readFileSync(path));
  } catch (error) {
    throw usage(`The envFile in launch.json cannot be read: ${messageOf(error)}.`, 'Correct it.');
  }
}
