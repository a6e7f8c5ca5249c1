/** Finds out how to call a kernel and what it computes: from names, a comment and experiments. */
import type { KernelInput } from '../../model/kernel-input';
import { statedIn } from '../comment';
import { type Outcome, wrongIn } from '../judge';
import { argumentFor, type Kernel, NO_LIMIT, scaleOf, USUAL_SCALE } from '../kernel';
import type { Runner } from '../runner';
import { argumentsOf, parametersOf } from '../signature';
import type { Subject } from '../worker';
import { type Base, findBase, fitOn, HEAD_DIMS, type Misses, roundInputs } from './base';
import { FITS } from './observe';
import { findCorner, findMasks, findWindow } from './options';
import { cannotCall, describeRaised, problemFrom } from './problems';
import type { Band } from './spans';

const BASE_WINDOW = 16;

export async function discover(runner: Runner, subject: Subject): Promise<Kernel> {
  const start = fromSignature(subject);
  if (subject.isTritonKernel)
    throw cannotCall(start, 'it is a Triton kernel, which needs a launcher');
  if (!(['q', 'k', 'v'] as const).every((role) => argumentFor(start, role)))
    throw cannotCall(start, 'it does not take q, k and v as three arguments');
  const misses: Misses = { replies: [] };
  const base = await findBase(runner, start, misses);
  const { axes, causal, scale } = start.stated;
  const isStated = (axes ?? causal ?? scale) !== undefined;
  let kernel = base ? await withScale(runner, withBand(base), base) : isStated && misses.mixing;
  if (!kernel) throw problemFrom(start, misses);
  for (const find of [findWindow, findBackward, findCorner, findMasks])
    kernel = { ...kernel, ...(await find(runner, kernel)) };
  return kernel;
}

function fromSignature(subject: Subject): Kernel {
  const stated = statedIn(
    subject.comments,
    parametersOf(subject).map(({ name }) => name),
  );
  const known = { arguments: argumentsOf(subject, stated) };
  const [window, softCap, offsets] = (['window', 'softCap', 'offsets'] as const).map((role) =>
    argumentFor(known, role),
  );
  const isWindowed = window && (!window.default || /^\(?[1-9]/.test(window.default));
  const base: KernelInput = {
    queries: 0,
    keys: 0,
    headDim: 0,
    valueDim: 0,
    batch: 1,
    keyHeads: 1,
    group: 1,
    dtype: 'float32',
    qLayout: 'contiguous',
    kLayout: 'contiguous',
    vLayout: 'contiguous',
    gradLayout: 'contiguous',
    causal: stated.causal ?? false,
    window: isWindowed ? BASE_WINDOW : 0,
    softCap: softCap ? (softCap.default ? Number(softCap.default) || 0 : 30) : 0,
    scale: 'default',
    mask: 'none',
    bias: false,
    maskLayout: 'full',
    packing: offsets && !offsets.default ? 'one' : 'none',
    values: 'normal',
    configuration: 0,
  };
  return {
    ...known,
    subject,
    stated,
    base,
    axes: 'bhsd',
    outAxes: 'bhsd',
    corner: 'top-left',
    scale: typeof stated.scale === 'number' ? { factor: stated.scale, power: 0 } : USUAL_SCALE,
    windows: {},
    maskLayouts: ['full'],
    gaps: [],
  };
}

/** A diagonal that is off by one counts as causal, so that the sweep finds it wrong. */
function withBand({ kernel, band }: Base): Kernel {
  const isNamed = argumentFor(kernel, 'causal') !== undefined || kernel.stated.causal !== undefined;
  const isCausal = band.after === 0 || (Math.abs(band.after) === 1 && band.before >= NO_LIMIT);
  const hasOwnWindow = band.before < NO_LIMIT && !argumentFor(kernel, 'window');
  const causal = isNamed ? kernel.base.causal : isCausal;
  return {
    ...kernel,
    base: { ...kernel.base, causal },
    ownWindow: hasOwnWindow ? widened(band, causal) : undefined,
  };
}

/** Measured under a causal mask, a window is taken to be as wide on its other side. */
function widened({ before, after }: Band, causal: boolean): Band {
  return { before, after: causal ? before : after };
}

async function withScale(runner: Runner, given: Kernel, { fit, band }: Base): Promise<Kernel> {
  const kernel = { ...given, ownSoftCap: argumentFor(given, 'softCap') ? undefined : fit.softCap };
  const { base, stated } = kernel;
  const isNear = (one: number, other: number): boolean => Math.abs(one / other - 1) < 1e-3;
  const argument = argumentFor(kernel, 'scale');
  if (argument) {
    const other = { ...base, scale: 'other' as const };
    const measured = argument.default ? await fitOn(runner, kernel, other, band) : fit;
    const passed = scaleOf(kernel, argument.default ? other : base);
    kernel.dividesByScale = isNear(measured.scale, 1 / passed) && measured.error < FITS;
    if (!argument.default) return kernel;
  }
  if (stated.scale !== undefined || isNear(fit.scale, base.headDim ** -0.5)) return kernel;
  const atWidth = (headDim: number): KernelInput => ({ ...base, headDim, valueDim: headDim });
  // The usual scale of another width is a fault at every width but that one, unless it is a default.
  const meant = HEAD_DIMS.find((dim) => isNear(fit.scale, dim ** -0.5));
  if (meant && !Number(argument?.default)) return { ...kernel, base: atWidth(meant) };
  const wider = await fitOn(runner, kernel, atWidth(2 * base.headDim), band);
  const power = wider.error < FITS ? Math.round(2 * Math.log2(wider.scale / fit.scale)) / 2 : 0;
  const factor = Number((fit.scale / base.headDim ** power).toPrecision(6));
  return { ...kernel, scale: { factor, power } };
}

/** Moves to a round input whose backward pass it takes, and measures how it rounds inside. */
async function findBackward(runner: Runner, kernel: Kernel): Promise<Partial<Kernel>> {
  const isSkipped = kernel.stated.skipped.includes('backward');
  let reason = isSkipped ? 'its comment skips the backward pass' : undefined;
  const attempt = (base: KernelInput, hasBackward: boolean): Promise<Partial<Kernel> | undefined> =>
    runner.measure(kernel, base, { hasBackward }, async (reply) => {
      const outcome = await runner.judge(kernel, base, reply);
      const isFault = outcome.state === 'failed' && outcome.symptom.cause === 'raised';
      if (reply.raised && !isFault) {
        reason ??= describeRaised(reply.raised);
        return undefined;
      }
      const found: Partial<Kernel> = { base, triton: reply.triton };
      let fewest = wrongCount(outcome);
      for (const innerDtype of fewest > 0 ? (['float16', 'bfloat16'] as const) : []) {
        const count = wrongCount(await runner.judge({ ...kernel, innerDtype }, base, reply));
        if (count < fewest) [fewest, found.innerDtype] = [count, innerDtype];
      }
      return found;
    });
  for (const base of isSkipped ? [] : [kernel.base, ...roundInputs(kernel).flat()]) {
    const found = await attempt(base, true);
    if (found) return found;
    if (reason?.startsWith('NotImplementedError')) break;
  }
  return { ...(await attempt(kernel.base, false)), withoutBackward: reason };
}

function wrongCount(outcome: Outcome): number {
  return outcome.state === 'failed' ? wrongIn(outcome.symptom).length : 0;
}
