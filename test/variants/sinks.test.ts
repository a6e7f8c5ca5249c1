import { afterAll, beforeAll, expect, test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { describeOutcome } from '../../extension/text/summary';
import { referenceKernels } from '../../kernels/reference';
import { scratchFolder } from '../support/files';
import { captureOfFork, type Fork } from '../support/forks';
import { runInForks } from './run';

const SHOWN: [name: string, outcome: string, caption: RegExp][] = [
  ['healthy_own_kernel_with_sinks', 'agrees', /gets a gradient of \S+, as replayed/],
  ['faulty_own_kernel_with_half_the_gradient_of_its_sinks', 'a gradient differs', /and should get/],
  ['faulty_hub_build_whose_sinks_never_train', 'a gradient is missing', /no gradient, and should/],
];

const scratch = scratchFolder();
afterAll(scratch.remove);
let ran: Record<string, Fork> = {};
beforeAll(async () => {
  const names = SHOWN.map(([name]) => `libraries.${name}`);
  ({ ran } = await runInForks(names, scratch.path));
});

test.each(SHOWN)("the panel gives the sinks' gradient in %s", async (name, outcome, caption) => {
  const capture = captureOfFork(scratch.path, name, ran[`libraries.${name}`]);
  const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
  const { report, overview } = await diagnose(capture, options);
  const [call] = overview.calls;
  expect(describeOutcome(call, report)).toBe(outcome);
  const shown: unknown = expect.stringMatching(caption);
  expect(call.sinkCaptions).toEqual({ 0: shown, 1: shown });
});
