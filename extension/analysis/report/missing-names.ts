/** What the probe turned off because PyTorch lacks one of the private names that it uses. */
import type { Capture } from '../../capture/capture';
import type { Feature } from '../../capture/run-schema';
import { listed } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { Problem } from '../../protocol/report';

const CONSEQUENCES: Record<Feature, string> = {
  recording: 'no attention was recorded',
  sdpa: 'scaled_dot_product_attention was not recorded',
  operations: 'hand-written attention, custom operators and axes were not followed',
  gradients: 'gradients were not recorded',
  cuda: 'nothing was recorded once CUDA was in use',
  compiled: 'attention inside compiled code was not recorded',
  comparison: 'compiled code was not compared with eager',
  flex: 'flex_attention was not recorded',
  nested: 'nested tensors were not recorded',
  kernels: 'your own kernels were not examined',
  triton: "the shared memory of Inductor's kernels was not recorded",
  lines: 'operations in the backward pass have no line',
  'loss-scale': 'reading the loss scale waited for the device',
  rerun: 'a watch could not run a failing step again to find its line',
  experiments: 'no experiment was made on the whole model',
  ranks: 'no experiment was made among several ranks',
  'on-cpu': '--cpu had no effect',
  speed: 'the probe was slower',
};

/** Without one of these, attention can go unseen in a run that uses nothing unusual. */
const ESSENTIAL: Feature[] = ['recording', 'sdpa', 'operations', 'gradients', 'cuda'];

export function featuresTurnedOff({ processes }: Capture): Feature[] {
  return [...new Set(processes.flatMap(({ missing }) => missing.map(({ feature }) => feature)))];
}

/** A sentence for each name. */
export function describeMissingNames({ processes }: Capture, among?: Feature[]): string[] {
  const all = processes.flatMap(({ missing }) => missing);
  const chosen = all.filter(({ feature }) => among?.includes(feature) ?? true);
  return [...groupBy(chosen, ({ path }) => path)].map(([path, events]) => {
    const consequences = new Set(events.map(({ feature }) => CONSEQUENCES[feature]));
    return `This PyTorch has no ${path.replace('#', '.')}, so ${listed([...consequences])}.`;
  });
}

export function missingNamesProblem(capture: Capture): Problem | undefined {
  const message = describeMissingNames(capture, ESSENTIAL).at(0);
  const nextStep = 'Update Attnscope, or use an earlier PyTorch.';
  return message === undefined ? undefined : { code: 'probe-failed', message, nextStep };
}
