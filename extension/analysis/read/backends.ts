/** The rows of the backend table that a call could really go to. */
import type { Call } from '../../capture/capture';
import { backendTable } from '../../model/backends/table';
import type { BackendRow, PassVerdict } from '../../model/backends/types';
import { COMMON_GPU, findGpu, type Gpu } from '../../model/gpus';
import type { LayoutSubject } from '../rules/cause';
import { questionOf } from './call-form';

const LIBRARIES: Partial<Record<Call['kind'], BackendRow['library']>> = {
  sdpa: 'torch',
  'flash-attn': 'flash-attn',
  xformers: 'xformers',
};

export interface OwnBackend extends Pick<BackendRow, 'id' | 'name' | 'isSwitchedOff' | 'isPicked'> {
  /** On the passes that the call needs. */
  verdict: PassVerdict;
}

export function ownBackends(call: Call, device: Gpu | 'cpu' | undefined): OwnBackend[] {
  if (!device || !LIBRARIES[call.kind]) return [];
  const { form, versions } = questionOf(call);
  return backendTable(form, device, versions, LIBRARIES[call.kind]).rows.map((row) => ({
    ...row,
    verdict: form.learned.length > 0 ? row.backward : row.forward,
  }));
}

export function deviceOf(call: Call): Gpu | 'cpu' | undefined {
  const { ranOn } = questionOf(call);
  return ranOn === 'cpu' ? 'cpu' : findGpu(ranOn);
}

/** The GPU that was named gives a warning. With none, a run on the CPU gets a note. */
export function outlookOf({
  call,
  gpu,
}: LayoutSubject): { gpu: Gpu; severity: 'warning' | 'note' } | undefined {
  if (!call || call.raised) return undefined;
  if (gpu) return { gpu, severity: 'warning' };
  return call.device === 'cpu' ? { gpu: COMMON_GPU, severity: 'note' } : undefined;
}
