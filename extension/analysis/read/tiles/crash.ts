/** Which flex call the exception that ended the script is about, and what it adds to the facts. */
import { fatalFailureOf, type Process } from '../../../capture/capture';
import { failedLoweringIn, overflowIn } from '../../../errors/compiler';
import { withLimits } from '../../../model/gpus';
import { planTiles } from '../../../model/tiles/plan';
import { fatalKernelOf, tilesOfKernel } from './kernels';
import type { Tiled } from './tiled';

export function markCrash(process: Process, flex: Tiled[]): void {
  const errorText = process.exception?.message ?? '';
  const [overflow, lowering] = [overflowIn(errorText), failedLoweringIn(errorText)];
  const failure = fatalFailureOf(process);
  const kernel = fatalKernelOf(process);
  if (kernel && !kernel.flex) return;
  const tiled =
    flex.find(({ calls }) => calls.some((call) => call === failure?.call)) ??
    flex.find(({ kernels }) => kernels.some((each) => each === kernel)) ??
    flex.find(({ subject: { call } }) => call.qkDim === lowering?.sizes?.qkDim);
  const direction = kernel?.flex?.direction ?? lowering?.direction ?? failure?.phase;
  if (!tiled?.subject.gpu || !direction) return;
  const { subject } = tiled;
  if (!overflow) {
    tiled.crash = { direction };
    return;
  }
  // The error's own figures stand, whatever the model and the table of GPUs say.
  const { gpu: known } = tiled.subject;
  const { fit, fallback = fit } = planTiles({ ...subject, gpu: known, direction });
  const tiles = kernel ? tilesOfKernel(kernel) : fallback?.tiles;
  if (!tiles || overflow.resource !== 'shared memory') return;
  if (overflow.limit !== known.limits.sharedPerBlock)
    subject.gpu = withLimits(known, known.name, { sharedPerBlock: overflow.limit });
  subject.figures.unshift({ target: known.target, tiles, bytes: overflow.required });
  tiled.crash = { direction, overflowing: tiles };
}
