/** Starts a command such as `bash run.sh` through the probe's launcher, which protects all of it. */
import { spawnSync } from 'node:child_process';
import { appendFileSync, closeSync, openSync, readSync } from 'node:fs';
import { basename, join } from 'node:path';
import which from 'which';
import { JOURNAL_FILE } from '../../capture/names';
import { attempt } from '../attempt';

const LAUNCH =
  'import sys; sys.path.append(sys.argv.pop(1)); from attnscope.setting_aside.launcher import main; main()';
const LOCATE = 'import sys; assert sys.version_info >= (3, 9); print(sys.executable)';

interface Launch {
  program: string;
  command: string[];
  capture: string;
  probeFolder: string;
  cwd: string;
  env: NodeJS.ProcessEnv;
}

/** The program to start, and its arguments. */
export function protectedCommand(launch: Launch): string[] {
  const { program, command, capture, probeFolder } = launch;
  const direct = [program, ...command.slice(1)];
  if (startsWithPython(program)) return direct;
  const python = process.platform === 'win32' ? undefined : anyPython(launch);
  if (python) return [python, '-I', '-c', LAUNCH, probeFolder, program, ...command];
  const note = JSON.stringify({ unprotected: command.join(' ') });
  appendFileSync(join(capture, JOURNAL_FILE), `${note}\n`);
  return direct;
}

const isPython = (word: string): boolean => /^python[\d.]*t?(\.exe)?$/i.test(basename(word));

/** Then the probe protects it from the start. The probe's launcher makes the same test. */
function startsWithPython(program: string): boolean {
  const start = Buffer.alloc(256);
  attempt(() => {
    const file = openSync(program, 'r');
    readSync(file, start);
    closeSync(file);
  });
  const interpreter = /^#!(.*)/.exec(start.toString())?.[1] ?? '';
  return [program, ...interpreter.split(/\s+/)].some(isPython);
}

/** The real executable, since a shim such as pyenv's would change the command's environment. */
function anyPython({ command, cwd, env }: Launch): string | undefined {
  for (const name of [...command.filter(isPython), 'python3', 'python']) {
    for (const path of which.sync(name, { nothrow: true, all: true, path: env.PATH }) ?? []) {
      const { status, stdout } = spawnSync(path, ['-I', '-c', LOCATE], { cwd, env, timeout: 5000 });
      if (status === 0) return String(stdout).trim();
    }
  }
  return undefined;
}
