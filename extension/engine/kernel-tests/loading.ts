/** Why a kernel's file could not be loaded. */
import { basename } from 'node:path';
import { CheckProblem } from '../../common/problems';
import { describeRaised, mentionsCuda, NeedsCuda } from '../../kernel-tests/discover/problems';
import type { Loaded } from './worker-process';

export function loadingProblem(
  { raised, isMissing, noTorch, ended }: Loaded & { ended?: string },
  { file, name, python }: Record<'file' | 'name' | 'python', string>,
): CheckProblem {
  if (noTorch !== undefined) {
    return new CheckProblem({
      code: 'no-torch',
      message: `${python} cannot import PyTorch: ${noTorch}.`,
      nextStep: 'Choose the Python interpreter that you train with.',
    });
  }
  if (isMissing) {
    return new CheckProblem({
      code: 'usage',
      message: `${basename(file)} does not define ${name} at its top level.`,
      nextStep:
        'Name a function, a class or Class.method that is outside any function and outside `if __name__ == "__main__"`.',
    });
  }
  const isSyntax = /^(Syntax|Indentation|Tab)Error$/.test(raised?.type ?? '');
  const Kind = raised && mentionsCuda(raised) ? NeedsCuda : CheckProblem;
  return new Kind({
    code: isSyntax ? 'syntax-error' : 'script-failed',
    message: `${name} could not be loaded: ${raised ? describeRaised(raised).replace(/\.$/, '') : `Python ended with ${ended ?? ''}`}.`,
    nextStep: raised?.missingModule
      ? `Install ${raised.missingModule}, or choose the interpreter that has it.`
      : isSyntax
        ? 'Correct that line.'
        : 'Only the statements that it depends on were run. Move it to a file of its own if they need the others.',
    file: raised?.location?.file,
    line: raised?.location?.line,
  });
}
