/** A script's environment, and the program that a command names in it. */
import { resolve } from 'node:path';
import which from 'which';
import { CheckProblem } from '../protocol/report';

/** The later layers win. Windows' names have no case, so there Path is PATH. */
export function layered<Value extends string | null | undefined>(
  layers: Record<string, Value>[],
  platform = process.platform,
): Record<string, Value> {
  const entries = layers.flatMap((layer) => Object.entries(layer));
  return Object.fromEntries(
    entries.map(([name, value]) => [platform === 'win32' ? name.toUpperCase() : name, value]),
  );
}

/** The file to start. Only a shell can start a batch file, and it would read the arguments as code. */
export function programFor(name: string, cwd: string, { PATH }: NodeJS.ProcessEnv): string {
  const path = /[\\/]/.test(name) ? resolve(cwd, name) : name;
  const program = which.sync(path, { nothrow: true, path: PATH });
  if (!program) throw cannotRun(name);
  if (isBatchFile(program)) throw batchFileProblem(program);
  return program;
}

export function batchFileProblem(program: string): CheckProblem {
  return new CheckProblem({
    code: 'no-python',
    message: `${program} is a batch file, which cannot be given arguments safely.`,
    nextStep:
      'Name the .exe that it starts. For an interpreter, python -c "import sys; print(sys.executable)" prints it.',
  });
}

export function isBatchFile(program: string, platform = process.platform): boolean {
  return platform === 'win32' && /\.(bat|cmd)$/i.test(program);
}

export function cannotRun(program: string): CheckProblem {
  return new CheckProblem({
    code: 'no-python',
    message: `${program} was not found, or is not a program.`,
    nextStep: 'Choose the Python interpreter that you train with.',
  });
}
