/** A Triton kernel that is not modelled, judged by the compiler's own figure. */
import type { Process } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import { overflowIn } from '../../../errors/compiler';
import { counted, grouped } from '../../../model/format';
import { describeConstants } from '../../../text/tiles/describe';
import { configurationOf, fatalKernelOf } from '../../read/tiles/kernels';
import { type Detection, type Rule, siteNamed } from '../rule';
import { SHRINK_TILES } from '../shared/advice';
import { editAt } from '../shared/edits';
import { figure, related } from '../shared/wording';

function withoutCure(kernel: TritonKernel | undefined): string {
  const least = kernel?.trials?.at(-1);
  if (!least)
    return kernel?.stages === 1
      ? 'Halve a block size: it has only one stage already.'
      : SHRINK_TILES;
  return least.bytes === kernel?.bytes
    ? "The launch's num_stages makes no difference: lower that of a tl.range, or halve a block size."
    : `Halve a block size: even ${counted(least.stages, 'stage')} needs ${grouped(least.bytes)} bytes.`;
}

export const kernelOverflows: Rule = ({ capture, tilings: { flex, compiled } }) =>
  capture.processes.flatMap((process) => {
    if (flex.some((each) => each.process === process && each.crash?.overflowing)) return [];
    const kernel = fatalKernelOf(process);
    const found = overflowCrash(process, kernel);
    const ownKernel = compiled.findIndex((each) => each.kernel === kernel);
    const site = siteNamed(
      kernel?.name ?? 'A Triton kernel',
      kernel?.location ?? process.exception?.location,
    );
    const tiles = ownKernel < 0 ? undefined : { ownKernel };
    return found
      ? { ...found, at: { site, process, step: process.steps, time: Infinity, tiles } }
      : [];
  });

/** With no `kernel`, all that is known is in the error. */
function overflowCrash(
  { exception }: Process,
  kernel: TritonKernel | undefined,
): Detection | undefined {
  const overflow = overflowIn(exception?.message ?? '');
  if (!overflow) return undefined;
  const { resource, required, limit } = overflow;
  const unit = resource === 'shared memory' ? 'bytes' : 'columns';
  const cure = kernel?.trials?.find(({ bytes }) => bytes <= limit);
  const subject = kernel ? `with ${describeConstants(configurationOf(kernel))}, it` : 'it';
  const where = kernel?.tuned ? 'Add a triton.Config with' : 'Launch it with';
  const isInductors = kernel?.name.startsWith('flex_');
  return {
    code: 'shared-memory',
    severity: 'error',
    isCrash: true,
    title: `it does not fit in ${resource}`,
    message: `${kernel?.tuned ? 'no configuration of the autotuner fits: ' : ''}${subject} needs ${grouped(required)} ${unit} of ${resource} (the compiler's own figure), and the GPU allows ${grouped(limit)}.`,
    fix: cure
      ? `${where} num_stages=${cure.stages}.`
      : `${withoutCure(kernel)}${isInductors ? ' Both are set in kernel_options.' : ''}`,
    edit:
      kernel && cure && !kernel.tuned
        ? editAt(kernel.location, { kind: 'num-stages', kernel: kernel.name, stages: cure.stages })
        : undefined,
    figures: [
      figure(`${unit} of ${resource}`, required, 'measured'),
      figure('the most that the GPU allows', limit, 'measured'),
    ],
    related: related(kernel?.definition, 'The kernel.'),
    prove: () =>
      cure && {
        change: `num_stages=${cure.stages}, compiled in the script's process`,
        measure: 'its shared memory',
        before: `${grouped(required)} bytes`,
        after: `${grouped(cure.bytes)}, which fits`,
      },
  };
}
