/** Everything that the engine can be asked of a capture, on the float64 reference. */
import { diagnose } from '../../../extension/analysis/diagnose';
import { pictureOf } from '../../../extension/analysis/pictures/gradients';
import { layoutPictureOf } from '../../../extension/analysis/pictures/layouts';
import { matrixPictureOf, rebuiltPictureOf } from '../../../extension/analysis/pictures/matrix';
import { backendReportOf } from '../../../extension/analysis/report/backend-report';
import { readCapture } from '../../../extension/capture/folder';
import { findGpu } from '../../../extension/model/gpus';
import { formatBackends, formatReport } from '../../../extension/text/report';
import { referenceKernels as kernels } from '../../../kernels/reference';

const CALLS_DRAWN = 2;

export async function exercise(path: string, gpuName = '') {
  const capture = readCapture(path);
  const gpu = findGpu(gpuName);
  // Each look at the clock takes a tick, so that a run is the same on any machine.
  let ticks = 0;
  const options = { kernels, now: () => ticks++, budgetMs: 100, gpu };
  const diagnosis = await diagnose(capture, options);
  const { overview } = diagnosis;
  const report = { ...diagnosis.report, version: 1, engine: { kind: 'cpu', reason: '' } } as const;
  for (const { call, worst, queries, keys } of overview.calls.slice(0, CALLS_DRAWN)) {
    const request = { call, sample: worst.sample, head: worst.head };
    const binned = (size: number) => ({ start: 0, end: Math.min(size, 64), bin: 1 });
    const view = { queries: binned(queries), keys: binned(keys) };
    await pictureOf(capture, request, kernels);
    await matrixPictureOf(capture, { ...request, view }, kernels);
    await rebuiltPictureOf(capture, { ...request, backend: 'flash' }, kernels);
  }
  for (const { id } of overview.layouts) layoutPictureOf(capture, id);
  const backends =
    gpu && capture.calls.length > 0
      ? formatBackends(backendReportOf(capture, { capture: path, gpu, versions: {} }))
      : '';
  return { report, overview, text: formatReport(report, '') + backends };
}
