/** The rows of the backend table that a call could really go to. */
import type { Call } from '../../capture/capture';
import { backendTable } from '../../model/backends/table';
import type { BackendRow, PassVerdict } from '../../model/backends/types';
import { COMMON_GPU, findGpu, type Gpu } from '../../model/gpus';
import { questionOf } from './call-form';

const LIBRARIES: BackendRow['library'][] = ['torch', 'flash-attn', 'xformers'];

export interface OwnBackend extends Pick<BackendRow, 'id' | 'name' | 'isSwitchedOff' | 'isPicked'> {
  /** On the passes that the call needs. */
  verdict: PassVerdict;
}

export function ownBackends(call: Call, device: Gpu | 'cpu' | undefined): OwnBackend[] {
  const library = LIBRARIES.find((each) => each === call.traits.library);
  if (!device || !library) return [];
  const { form, versions } = questionOf(call);
  return backendTable(form, device, versions, library).rows.map((row) => ({
    ...row,
    verdict: form.learned.length > 0 ? row.backward : row.forward,
  }));
}

export function deviceOf(call: Call): Gpu | 'cpu' | undefined {
  const { ranOn } = questionOf(call);
  return ranOn === 'cpu' ? 'cpu' : findGpu(ranOn);
}

/** The GPU that was named gives a warning. With none, a run on the CPU gets a note. */
export function gpuToPredictFor({
  call,
  gpu,
}: {
  call: Call | undefined;
  gpu: Gpu | undefined;
}): { gpu: Gpu; severity: 'warning' | 'note' } | undefined {
  if (!call || call.raised) return undefined;
  if (gpu) return { gpu, severity: 'warning' };
  return call.device === 'cpu' ? { gpu: COMMON_GPU, severity: 'note' } : undefined;
}
