/** What activating an interpreter's virtual or conda environment does to the variables. */
import { execFile } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, join, posix, win32 } from 'node:path';
import { promisify } from 'node:util';
import * as z from 'zod';
import { usage } from '../../common/problems';
import { layered, withChanges } from '../../engine/client';
import { messageOf } from '../../model/format';

export type Variables = Record<string, string | null>;

const TIMEOUT_MS = 60_000;
const CONDA_ON_WINDOWS = ['Library/mingw-w64/bin', 'Library/usr/bin', 'Library/bin'];
const SET_BY_SHELLS = ['_', 'SHLVL', 'PWD', 'OLDPWD', 'PS1', 'PROMPT'];
const PRINT_VARIABLES = 'import json, os; print(); print(json.dumps(dict(os.environ)))';
const strings = z.record(z.string(), z.string());

/** The changes to the editor's variables, which begin with those in `terminal`. */
export async function activated(python: string, terminal: Variables): Promise<Variables> {
  const base = withChanges(process.env, terminal);
  const prefix = prefixOf(python);
  const isConda = prefix !== undefined && existsSync(join(prefix, 'conda-meta'));
  const PATH = pathWith(python, base.PATH ?? '', prefix !== undefined);
  // Its scripts would add their flags a second time.
  if (!prefix || prefix === base[isConda ? 'CONDA_PREFIX' : 'VIRTUAL_ENV'])
    return { ...terminal, PATH };
  try {
    const own = isConda ? condaVariables(prefix) : { VIRTUAL_ENV: prefix };
    const changes = { ...terminal, PATH, ...own };
    const scripts = scriptsOf(prefix, isConda);
    return scripts.length > 0 ? await afterScripts(scripts, python, changes) : changes;
  } catch (error) {
    throw usage(
      `The environment at ${prefix} could not be activated: ${messageOf(error)}`,
      'Activate it in a terminal to see why, or choose another interpreter.',
    );
  }
}

/** Puts the interpreter's folders first, since ninja, torchrun and accelerate are there. */
export function pathWith(
  python: string,
  current: string,
  isEnvironment: boolean,
  platform = process.platform,
): string {
  const path = platform === 'win32' ? win32 : posix;
  const folder = path.dirname(python);
  const isListed = current.split(path.delimiter).includes(folder);
  if (!path.isAbsolute(python) || (isListed && !isEnvironment)) return current;
  // On Windows only a venv keeps its programs beside the interpreter.
  const hasMore = platform === 'win32' && path.basename(folder) !== 'Scripts';
  const more = hasMore ? [...CONDA_ON_WINDOWS, 'Scripts'] : [];
  return [folder, ...more.map((each) => path.join(folder, each)), current].join(path.delimiter);
}

/** Links are not followed, since a venv's interpreter is a link to another's. */
function prefixOf(python: string): string | undefined {
  if (basename(python) === python) return undefined;
  return [join(python, '..'), join(python, '..', '..')].find((folder) =>
    ['conda-meta', 'pyvenv.cfg'].some((name) => existsSync(join(folder, name))),
  );
}

function filesIn(folder: string, extension: string): string[] {
  const names = existsSync(folder) ? readdirSync(folder).sort() : [];
  return names.filter((name) => name.endsWith(extension)).map((name) => join(folder, name));
}

/** Those of its packages, and then those of `conda env config vars set`. */
function condaVariables(prefix: string): Variables {
  const read = (file: string): unknown => JSON.parse(readFileSync(file, 'utf8'));
  const ofPackages = filesIn(join(prefix, 'etc', 'conda', 'env_vars.d'), '.json').map(read);
  const state = join(prefix, 'conda-meta', 'state');
  const stateSchema = z.object({ env_vars: strings.default({}) });
  const configured = existsSync(state) ? stateSchema.parse(read(state)).env_vars : {};
  const given = layered([...ofPackages.map((each) => strings.parse(each)), configured]);
  return {
    CONDA_PREFIX: prefix,
    CONDA_DEFAULT_ENV: basename(prefix),
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== '***unset***')),
  };
}

function scriptsOf(prefix: string, isConda: boolean): string[] {
  const isWindows = process.platform === 'win32';
  if (isConda)
    return filesIn(join(prefix, 'etc', 'conda', 'activate.d'), isWindows ? '.bat' : '.sh');
  const script = join(prefix, isWindows ? 'Scripts/activate.bat' : 'bin/activate');
  return existsSync(script) ? [script] : [];
}

/** Paths reach the shell as variables, so that it parses none of them. */
async function afterScripts(
  scripts: string[],
  python: string,
  changes: Variables,
): Promise<Variables> {
  const words = [python, PRINT_VARIABLES, ...scripts];
  const passed = Object.fromEntries(words.map((word, at) => [`ATTNSCOPE_WORD_${at}`, word]));
  const isWindows = process.platform === 'win32';
  const [program, code, ...files] = Object.keys(passed).map((name) =>
    isWindows ? `"%${name}%"` : `"$${name}"`,
  );
  const steps = files.map((file) => `${isWindows ? 'call' : '.'} ${file}`);
  const line = [...steps, `${program} -I -S -c ${code}`].join(isWindows ? ' & ' : '; ');
  const env = withChanges(process.env, { ...changes, ...passed });
  const shell = isWindows ? 'cmd.exe' : 'bash';
  const running = promisify(execFile)(line, { env, shell, timeout: TIMEOUT_MS, windowsHide: true });
  // A script that asks a question gets no answer.
  running.child.stdin?.end();
  const printed = (await running).stdout.trimEnd().split('\n').at(-1) ?? '';
  const after = strings.parse(JSON.parse(printed));
  const changed = Object.keys({ ...env, ...after })
    .filter((name) => after[name] !== env[name] && !SET_BY_SHELLS.includes(name))
    .map((name) => [name, name in after ? after[name] : null] as const);
  return { ...changes, ...Object.fromEntries(changed) };
}
