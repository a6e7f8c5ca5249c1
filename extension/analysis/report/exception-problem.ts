/** An exception of the script's that no finding explains, and what to do about it. */
import type { Process } from '../../capture/capture';
import type { ScriptException } from '../../capture/schema';
import { LACKS_CUDA } from '../../errors/cuda';
import { LACKS_LAUNCHER } from '../../errors/pytorch';
import type { Problem } from '../../protocol/report';
import { onRank } from '../replay/ranks';

export function exceptionProblem(
  exception: ScriptException,
  process: Process,
  sawAttention: boolean,
): Problem {
  const { type, message, location, missingModule } = exception;
  const place = location && { file: location.file, line: location.line };
  const python = process.python ?? 'The interpreter';
  if (missingModule === 'torch') {
    return {
      code: 'no-torch',
      message: `${python} has no PyTorch.`,
      nextStep: 'Choose the interpreter that you train with, or install torch in this one.',
    };
  }
  if (type === 'NotebookError') {
    return {
      code: 'no-script',
      message: `${message}.`,
      nextStep: 'Give a Python notebook as Jupyter saves it.',
    };
  }
  if (['SyntaxError', 'IndentationError', 'TabError'].includes(type)) {
    return {
      code: 'syntax-error',
      message: `The script has a syntax error: ${message}.`,
      nextStep: 'Fix that line and check again.',
      ...place,
    };
  }
  const summary = [type, message.split('\n')[0]].filter(Boolean).join(': ').replace(/[.!]$/, '');
  const assertsCuda = /assert\b.*cuda\.is_available/.test(location?.text ?? '');
  if ((assertsCuda || LACKS_CUDA.test(message)) && process.redirections.length === 0) {
    return {
      code: 'no-cuda',
      message: `The script needs CUDA, which ${python} does not have here (${summary}).`,
      nextStep: "Run it on the CPU with --cpu, and name a GPU to predict that one's backend.",
      ...place,
    };
  }
  const when = sawAttention ? `at step ${process.steps}` : 'before any attention call';
  const what = process.test ? `The test ${process.test} failed` : `The script failed ${when}`;
  return {
    code: 'script-failed',
    message: `${what}${onRank(process)} with ${summary}.`,
    nextStep: nextStepAfter(exception, python),
    ...place,
  };
}

function nextStepAfter({ missingModule, message }: ScriptException, python: string): string {
  if (missingModule)
    return `Install ${missingModule} for ${python}, or choose the interpreter that you train with.`;
  return LACKS_LAUNCHER.test(message)
    ? 'It needs a launcher such as torchrun: set attnscope.launcher, or give the whole command after -- in a terminal.'
    : "Fix that error and check again; the traceback is in the script's output.";
}
