/** Reads what the user has set for starting a script: settings, launch.json and its env file. */
import { readFileSync } from 'node:fs';
import { parse as parseEnvFile } from 'dotenv';
import { parseArgsStringToArgv } from 'string-argv';
import * as z from 'zod';
import { usage } from '../../common/problems';
import { messageOf } from '../../model/format';
import type { LaunchVariables } from './launch-variables';

const word = z.union([z.string(), z.number()]).transform(String);
const words = z.union([z.array(word), z.string().transform((line) => parseArgsStringToArgv(line))]);
const variables = z.record(z.string(), z.union([z.null(), word, z.boolean().transform(String)]));

const settingsSchema = z.object({
  pythonPath: z.string().default(''),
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

/** An entry of launch.json can hold, under these names, what differs on one system. */
const SYSTEM_SECTIONS: Partial<Record<NodeJS.Platform, string>> = {
  win32: 'windows',
  darwin: 'osx',
  linux: 'linux',
};

export function launchSettings(section: unknown): z.infer<typeof settingsSchema> {
  return parsed(settingsSchema, section, 'The setting attnscope');
}

/** The entry that the setting names, or else the first Python entry that runs this script. */
export function chooseConfiguration(
  name: string,
  configurations: unknown[],
  { script, workspace, path, platform }: LaunchVariables,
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

/** As in python-dotenv, `${NAME}` is an earlier line's value, or else an inherited one. */
export function readEnvFile(
  path: string,
  inherited: Record<string, string | null | undefined>,
): Record<string, string> {
  try {
    const bytes = readFileSync(path);
    // Windows PowerShell's `>` writes UTF-16.
    const isWide = bytes[0] === 0xff && bytes[1] === 0xfe;
    const source = new TextDecoder(isWide ? 'utf-16le' : 'utf-8').decode(bytes);
    // This parser alone would begin a comment inside a word, as in `KEY=a#b`.
    const lines = parseEnvFile(source.replace(/(?<=[^\s"'])#/g, '\0'));
    const values = new Map<string, string>();
    const valueOf = (_: string, name: string, otherwise?: string): string =>
      values.get(name) ?? inherited[name] ?? otherwise ?? '';
    for (const [name, text] of Object.entries(lines))
      values.set(name, text.replaceAll('\0', '#').replace(/\$\{(\w+)(?::-([^}]*))?\}/g, valueOf));
    return Object.fromEntries(values);
  } catch (error) {
    throw usage(`The envFile cannot be read: ${messageOf(error)}.`, 'Correct it.');
  }
}
