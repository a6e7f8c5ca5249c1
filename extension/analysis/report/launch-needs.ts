/** Whether a script that failed before its first attention call was started in the wrong way. */
import type { Capture, Process } from '../../capture/capture';
import { isCell, isNotebook } from '../../model/cells';
import type { Problem } from '../../protocol/report';

/** The status of argparse, click, Fire and tyro for a bad command line. */
const USAGE_STATUS = 2;
const ABOUT_ARGUMENTS = /\b(usage|arguments?|mandatory value|flag --\w+)\b/i;
const READS_ARGUMENTS = /\bargv\b/;
const NOT_FOUND = /No such file or directory: '([^']+)'/;
const ABSOLUTE = /^([\\/]|[a-z]:)/i;

type Need = Pick<Problem, 'needs' | 'nextStep'>;

export function launchNeedOf({ sites, processes, manifest }: Capture): Need | undefined {
  if (sites.length > 0 || processes.some(({ test }) => test !== undefined)) return undefined;
  // A notebook runs in its own folder, and takes no arguments.
  if (manifest.command.some((word) => isNotebook(word) || isCell(word))) return undefined;
  const missing = processes
    .flatMap(
      ({ exception, exitReason }) =>
        NOT_FOUND.exec(exception?.message ?? exitReason ?? '')?.[1] ?? [],
    )
    .find((path) => !ABSOLUTE.test(path));
  if (missing !== undefined) {
    return {
      needs: 'folder',
      nextStep: `It looked for ${missing} in ${manifest.cwd}. If that is elsewhere, run it from the folder that has it.`,
    };
  }
  if (!processes.some(lacksArguments)) return undefined;
  return {
    needs: 'arguments',
    nextStep: 'It seems to need other arguments: give those that you train with.',
  };
}

function lacksArguments({ status, exitReason = '', exception }: Process): boolean {
  if (exception) return READS_ARGUMENTS.test(exception.location?.text ?? '');
  return status === USAGE_STATUS || ABOUT_ARGUMENTS.test(exitReason);
}
