/** How to start a script, from the settings and launch.json. No word of it passes through a shell. */
import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, delimiter, dirname, extname, relative, resolve, sep } from 'node:path';
import { parse as parseEnvFile } from 'dotenv';
import { parseArgsStringToArgv } from 'string-argv';
import * as z from 'zod';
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
}

export interface LaunchPlan extends Pick<CheckRequest, 'target' | 'cwd' | 'env'> {
  /** The launch.json entry that it follows. */
  configuration?: string | undefined;
}

export function planLaunch(context: LaunchContext): LaunchPlan {
  const { script, workspace = dirname(script) } = context;
  const settings = parsed(settingsSchema, context.settings, 'The setting attnscope');
  const expand = (text: string): string => expanded(text, script, workspace);
  const asPath = (text: string): string =>
    resolve(workspace, expand(text).replace(/^~(?=$|[\\/])/, homedir));
  const chosen = chooseConfiguration(context, settings.launchConfiguration, workspace);
  const python = chosen?.python && !isAsked(chosen.python) ? expand(chosen.python) : context.python;
  const args = (settings.args.length > 0 ? settings.args : (chosen?.args ?? [])).map(expand);
  const given = { ...chosen?.env, ...settings.env };
  const env = {
    ...(chosen?.envFile && readEnvFile(asPath(chosen.envFile))),
    ...Object.fromEntries(
      Object.entries(given).map(([name, text]) => [name, text && expand(text)]),
    ),
  };
  const cwd = asPath(settings.cwd || (chosen?.cwd ?? '.'));
  const command = (...parts: string[]): LaunchPlan => ({
    target: { command: parts },
    // torchrun and accelerate are beside the interpreter, whose environment is not activated.
    env: { ...env, PATH: [dirname(python), env.PATH ?? process.env.PATH].join(delimiter) },
    ...{ cwd, configuration: chosen?.name },
  });
  if (settings.launcher.length > 0) {
    const [program, ...options] = settings.launcher.map(expand);
    return command(program === 'python' ? python : program, ...options, script, ...args);
  }
  const pythonArgs = chosen?.pythonArgs.map(expand) ?? [];
  if (chosen?.module) return command(python, ...pythonArgs, '-m', expand(chosen.module), ...args);
  const program = chosen?.program ? resolve(cwd, expand(chosen.program)) : script;
  if (pythonArgs.length > 0) return command(python, ...pythonArgs, program, ...args);
  return { target: { python, script: program, args }, cwd, env, configuration: chosen?.name };
}

/** The one that the setting names, else the first for Python that names this script. */
function chooseConfiguration(
  { script, configurations }: LaunchContext,
  name: string,
  workspace: string,
): Configuration | undefined {
  const ofPython = z.looseObject({
    type: z.enum(['python', 'debugpy']),
    request: z.literal('launch').optional(),
    name: z.string(),
  });
  const entries = configurations.flatMap((each) => ofPython.safeParse(each).data ?? []);
  const namesScript = (entry: unknown): boolean => {
    const {
      program,
      module,
      args = [],
      cwd = '.',
    } = configurationSchema.safeParse(entry).data ?? {};
    const asModule = module && `${module.replaceAll('.', sep)}.py`;
    // `${file}` is whatever is open, so its arguments may be another script's.
    const known = (text: string): string => text.replaceAll('${workspaceFolder}', () => workspace);
    const isLauncher = module !== undefined || !program?.endsWith('.py');
    return [program, asModule, ...(isLauncher ? args : [])].some(
      (path) => path && resolve(workspace, known(cwd), known(path.split('::')[0])) === script,
    );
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

function expanded(text: string, script: string, workspace: string): string {
  const known = new Map(
    Object.entries({
      workspaceFolder: workspace,
      workspaceRoot: workspace,
      workspaceFolderBasename: basename(workspace),
      file: script,
      fileDirname: dirname(script),
      fileBasename: basename(script),
      fileBasenameNoExtension: basename(script, extname(script)),
      relativeFile: relative(workspace, script),
      relativeFileDirname: relative(workspace, dirname(script)),
      userHome: homedir(),
      pathSeparator: sep,
      '/': sep,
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
