/** A Triton kernel that ran here, and would not fit another GPU's shared memory. */
import type { TritonKernel } from '../../../capture/schema';
import { grouped } from '../../../model/format';
import { compilesAlike, type Gpu } from '../../../model/gpus';
import { groupBy } from '../../../model/group-by';
import { describeConstants } from '../../../text/tiles/describe';
import type { Compiled } from '../../read/tiles/kernels';
import { type Detection, type Rule, siteNamed } from '../rule';
import { SHRINK_TILES } from '../shared/advice';
import { figure, related } from '../shared/wording';

export const kernelWouldOverflow: Rule = ({ tilings: { compiled }, gpu }) => {
  const tunings = groupBy(compiled, ({ kernel }) => tuningOf(kernel));
  return compiled.flatMap((each, ownKernel) => {
    const { name, location, step } = each.kernel;
    const found = gpu && overflowElsewhere(each, tunings.get(tuningOf(each.kernel)) ?? [], gpu);
    const at = {
      site: siteNamed(name, location),
      step,
      time: each.own.bytes,
      tiles: { ownKernel },
    };
    return found ? { ...found, at } : [];
  });
};

/** The same for all configurations among which an autotuner chooses. */
function tuningOf({ name, constants, tuned = [] }: TritonKernel): string {
  return JSON.stringify([name, Object.entries(constants).filter(([key]) => !tuned.includes(key))]);
}

/** `siblings` are its other compiles, of which an autotuner needs only one to fit. */
function overflowElsewhere(
  { own, kernel }: Compiled,
  siblings: Compiled[],
  gpu: Gpu,
): Detection | undefined {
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
    fix: SHRINK_TILES,
    figures: [
      figure(`bytes of shared memory on ${own.target}`, own.bytes, 'measured'),
      figure(`the most that ${gpu.name} allows`, limit, 'derived'),
    ],
    related: related(kernel.definition, 'The kernel.'),
    predicted: { backend: 'triton', gpu: gpu.name },
  };
}
