import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

/** What a program prints, trimmed. Undefined if it is missing, fails or times out. */
export async function outputOf(
  program: string,
  args: string[],
  options: { timeout: number; env?: NodeJS.ProcessEnv },
): Promise<string | undefined> {
  try {
    const { stdout } = await promisify(execFile)(program, args, { ...options, windowsHide: true });
    return stdout.trim();
  } catch {
    return undefined;
  }
}
