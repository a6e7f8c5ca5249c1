/** A Triton kernel that is not modelled, judged by the compiler's own figure. */
import type { Process } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import { overflowIn } from '../../../errors/compiler';
import { counted, grouped } from '../../../model/format';
import { compilesAlike, type Gpu } from '../../../model/gpus';
import { describeConstants } from '../../../model/tiles/wording';
import { type Compiled, configurationOf } from '../../read/tiles/kernels';
import type { Claim } from '../cause';
import { editAt } from '../edits';
import { figure, related } from '../wording';

const SHRINK =
  'Lower num_stages, since each stage holds another copy of the streamed tiles, or halve a block size.';

function withoutCure(kernel: TritonKernel | undefined): string {
  const least = kernel?.trials?.at(-1);
  if (!least)
    return kernel?.stages === 1 ? 'Halve a block size: it has only one stage already.' : SHRINK;
  return least.bytes === kernel?.bytes
    ? "The launch's num_stages makes no difference: lower that of a tl.range, or halve a block size."
    : `Halve a block size: even ${counted(least.stages, 'stage')} needs ${grouped(least.bytes)} bytes.`;
}

/** With no `kernel`, all that is known is in the error. */
export function overflowCrash(
  { exception }: Process,
  kernel: TritonKernel | undefined,
): Claim | undefined {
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

/** `siblings` are its other compiles, of which an autotuner needs only one to fit. */
export function overflowElsewhere(
  { own, kernel }: Compiled,
  siblings: Compiled[],
  gpu: Gpu,
): Claim | undefined {
  const limit = gpu.limits.sharedPerBlock;
  const hasChoice = kernel.tuned && siblings.some((each) => each.own.bytes <= limit);
  if (kernel.overflow ?? (own.bytes <= limit || hasChoice)) return undefined;
  const isAlike = compilesAlike(own.target, gpu.target);
  const doubt = isAlike
    ? 'This holds unless the script picks other constants there.'
    : `For ${gpu.target} the compiler may need more or less.`;
  return {
    code: 'shared-memory',
    severity: isAlike ? 'warning' : 'note',
    title: `it ${isAlike ? 'does' : 'may'} not fit in shared memory`,
    message: `predicted, not run: with ${describeConstants(own.configuration)}, it needs ${grouped(own.bytes)} bytes of shared memory on ${own.target} (the compiler's own figure), and ${gpu.name} allows ${grouped(limit)}. ${doubt}`,
    fix: SHRINK,
    figures: [
      figure(`bytes of shared memory on ${own.target}`, own.bytes, 'measured'),
      figure(`the most that ${gpu.name} allows`, limit, 'derived'),
    ],
    related: related(kernel.definition, 'The kernel.'),
    predicted: { backend: 'triton', gpu: gpu.name },
  };
}
