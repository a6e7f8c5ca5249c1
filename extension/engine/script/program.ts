/** The file that a command's first word names. */
import { resolve } from 'node:path';
import which from 'which';
import { CheckProblem } from '../../common/problems';

export function programFor(name: string, cwd: string, { PATH }: NodeJS.ProcessEnv): string {
  const path = /[\\/]/.test(name) ? resolve(cwd, name) : name;
  const program = which.sync(path, { nothrow: true, path: PATH });
  if (!program) throw cannotRun(name);
  refuseBatchFile(program);
  return program;
}

/** Only a shell can start a batch file, and it would read the arguments as code. */
export function refuseBatchFile(program: string, platform = process.platform): void {
  if (platform !== 'win32' || !/\.(bat|cmd)$/i.test(program)) return;
  throw new CheckProblem({
    code: 'no-python',
    message: `${program} is a batch file, which cannot be given arguments safely.`,
    nextStep:
      'Name the .exe that it starts. For an interpreter, python -c "import sys; print(sys.executable)" prints it.',
  });
}

export function cannotRun(program: string): CheckProblem {
  return new CheckProblem({
    code: 'no-python',
    message: `${program} was not found, or is not a program.`,
    nextStep: 'Choose the Python interpreter that you train with.',
  });
}
