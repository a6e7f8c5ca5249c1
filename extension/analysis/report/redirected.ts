/** What `--cpu` changed, so that the report keeps what ran apart from what is predicted. */
import type { Capture } from '../../capture/capture';
import type { Redirection } from '../../capture/run-schema';
import { listed } from '../../model/format';
import type { Gpu } from '../../model/gpus';

const CHANGES: Record<Redirection, string | undefined> = {
  device: undefined,
  stub: undefined,
  autocast: "autocast followed CUDA's rules",
  'grad-scaler': 'the GradScaler stayed on',
  'sdpa-backend': "the CPU's backends stood in for those that the script asked for",
  'process-group': 'gloo stood in for NCCL',
};

export function redirectionsIn({ processes }: Capture): Redirection[] {
  return [...new Set(processes.flatMap(({ redirections }) => redirections))];
}

export function redirectionNotes(capture: Capture, gpu: Gpu | undefined): string[] {
  const redirections = redirectionsIn(capture);
  if (redirections.length === 0) return [];
  const changes = redirections.flatMap((each) => CHANGES[each] ?? []);
  const predicted = gpu
    ? `Whatever is said of ${gpu.name} is predicted, by replay.`
    : 'Nothing was predicted for a GPU: name one with --gpu, or attnscope.gpu.';
  return [
    `Ran on the CPU in place of CUDA${changes.length ? `: ${listed(changes)}` : ''}. No CUDA kernel ran, so a fault of theirs can vanish here. ${predicted}`,
  ];
}
