import { delimiter } from 'node:path';
import { diagnose } from '../../extension/analysis/diagnose';
import { referenceKernels } from '../../kernels/reference';
import { fromEnvironment } from '../support/files';
import { captureOfFork } from '../support/forks';
import { runInForks } from '../variants/run';

/** Checks functions of the modules in this folder, each in a fork of one interpreter. */
export async function reportsOnModels(sources: string[], capture: string) {
  const { ran } = await runInForks(sources, capture, 1, {
    PYTHONPATH: [import.meta.dirname, fromEnvironment('ATTNSCOPE_TRANSFORMERS')].join(delimiter),
    // The variants' folder has a kernels.py, which transformers would take for the package.
    PYTHONSAFEPATH: '1',
    ATTNSCOPE_WRITE: '1',
  });
  const reports = new Map<string, Awaited<ReturnType<typeof diagnose>>['report']>();
  for (const [name, fork] of Object.entries(ran)) {
    const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
    const { report } = await diagnose(captureOfFork(capture, name, fork), options);
    reports.set(name.split('.')[1], report);
  }
  return reports;
}
