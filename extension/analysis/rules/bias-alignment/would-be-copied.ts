/** A misaligned bias that the efficient backend would copy in every call. */
import type { Call, TensorSource } from '../../../capture/capture';
import { gpuToPredictFor, ownBackends } from '../../read/backends';
import { CallReader } from '../../read/call-reader';
import { isReplayable } from '../../read/head-group';
import { isLaidOutByLibrary, tensorIn } from '../../read/layouts';
import { forEachLayout } from '../rule';
import { detectionOf, steppedAxes, undoingOf } from './describe';

export const biasWouldBeCopied = forEachLayout((subject) => {
  const { call, layout, source } = subject;
  const [bias, traced] = [call?.tensors.mask, tensorIn(layout, 'mask')];
  if (!call?.traits.usesSdpaBackends || call.raised || !bias || !traced || bias.dtype === 'bool')
    return undefined;
  if (steppedAxes(bias).length === 0 || bias.strides.at(-1) !== 1) return undefined;
  if (isLaidOutByLibrary(layout, 'mask')) return undefined;
  const gpu = gpuToPredictFor(subject)?.gpu;
  const isCopied =
    call.backend === 'efficient' ||
    ownBackends(call, gpu).some(
      ({ verdict, isSwitchedOff }) =>
        !isSwitchedOff &&
        (verdict.nearest ?? verdict).state === 'takes' &&
        (verdict.nearest ?? verdict).breaches.some(({ rule }) => rule === 'bias-alignment'),
    );
  // A mask that only hides keys is rebuilt for every batch anyway.
  if (!isCopied || !(undoingOf(traced) ?? carriesValues(call, source))) return undefined;
  const outcome =
    "nothing fails here, but on a GPU PyTorch's efficient backend pads a copy of the bias in every call, and xformers refuses it";
  const found = detectionOf(subject, outcome);
  return found && { ...found, severity: 'note' };
});

/** A mask has two values, whatever the second is. */
function carriesValues(call: Call, source: TensorSource): boolean {
  if (call.learned?.includes('mask')) return true;
  if (!isReplayable(call)) return false;
  const lastQuery = (call.tensors.q.shape.at(-2) ?? 1) - 1;
  const row = new CallReader(call, source).biasRow({ sample: 0, head: 0 }, lastQuery);
  return new Set(row).size > 2;
}
