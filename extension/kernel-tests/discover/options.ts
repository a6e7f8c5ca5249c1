/** Measures what a kernel's options mean: its window, its diagonal, its mask and its bias. */
import { type KernelInput, MASK_LAYOUTS } from '../../model/kernel-input';
import { roundedUp } from '../../model/multiples';
import {
  argumentFor,
  type Kernel,
  type MaskAxes,
  type MaskForm,
  NO_LIMIT,
  type WindowSide,
} from '../kernel';
import type { Runner } from '../runner';
import { FITS, misfit, observe } from './observe';
import { bandOf, spansOf, usualBand } from './spans';

const WINDOWS_TRIED = [12, 16, 32];
const CONVENTIONS: WindowSide[] = [1, 0.5].flatMap((share) =>
  [0, 1].map((less) => ({ share, less })),
);
const UNLIMITED: WindowSide = { share: 0, less: 0 };
const NONE: WindowSide = { share: 1, less: NO_LIMIT };
/** A mask that is read from the wrong tile is still right at a length within one tile. */
const SHORT = 8;
/** A window that is written into the kernel shows only in sequences that are longer. */
const LONG = { interpreted: 256, compiled: 640 };

export async function findWindow(runner: Runner, kernel: Kernel): Promise<Partial<Kernel>> {
  const { base, triton, ownWindow } = kernel;
  const argument = argumentFor(kernel, 'window');
  if (!argument) {
    if (ownWindow) return {};
    const length = LONG[triton?.isInterpreted ? 'interpreted' : 'compiled'];
    const long = { ...base, queries: length, keys: length, values: 'zero q' as const };
    const { output } = await observe(runner, kernel, long);
    const band = output && bandOf(output);
    return band && band.before < NO_LIMIT ? { ownWindow: band } : {};
  }
  const windows: Kernel['windows'] = {};
  const ignored = new Set<boolean>();
  for (const causal of argumentFor(kernel, 'causal') ? [false, true] : [base.causal]) {
    for (const window of WINDOWS_TRIED) {
      const { output } = await observe(runner, kernel, {
        ...base,
        causal,
        window,
        values: 'zero q',
      });
      if (!output) continue;
      const { before, after } = usualBand(spansOf(output), base.keys);
      if (before < NO_LIMIT) {
        windows[causal ? 'causal' : 'full'] = {
          before: nearest(before, window),
          after: after === 0 ? NONE : nearest(after, window),
        };
      } else ignored.add(causal);
      break;
    }
  }
  // Many kernels have a window only when they are causal. One that drops it then has a fault.
  if (windows.full && ignored.has(true)) windows.causal = { ...windows.full, after: NONE };
  const gap = !(windows.causal ?? windows.full)
    ? `${argument.name} was refused or had no effect, so windows were not tested.`
    : ignored.has(false) &&
      `${argument.name} had no effect unless it was causal, so other windows were not tested. That may be a fault.`;
  return { windows, gaps: gap ? [...kernel.gaps, gap] : kernel.gaps };
}

/** A count that follows no convention is held to the nearest one, and so fails. */
function nearest(keys: number, window: number): WindowSide {
  const distance = ({ share, less }: WindowSide): number => Math.abs(window * share - less - keys);
  return keys >= NO_LIMIT
    ? UNLIMITED
    : CONVENTIONS.reduce((a, b) => (distance(b) < distance(a) ? b : a));
}

export async function findCorner(runner: Runner, kernel: Kernel): Promise<Partial<Kernel>> {
  const { base, stated, windows, ownWindow } = kernel;
  if (stated.corner) return { corner: stated.corner };
  const causal = base.causal || argumentFor(kernel, 'causal') !== undefined;
  if (!causal && !windows.full && !ownWindow) return {};
  const window = causal ? base.window : WINDOWS_TRIED[1];
  const isBottomRight = async (queries: number, most: number): Promise<boolean> => {
    const input = { ...base, causal, window, queries, keys: 2 * base.keys };
    const { output } = await observe(runner, kernel, input);
    if (!output) return false;
    return misfit(output, { corner: 'bottom-right' }) < Math.min(most, misfit(output) / 2);
  };
  if (await isBottomRight(base.queries, Infinity)) return { corner: 'bottom-right' };
  return { decodes: !stated.multiple && (await isBottomRight(1, FITS)) };
}

export async function findMasks(runner: Runner, start: Kernel): Promise<Partial<Kernel>> {
  const kernel = { ...start, gaps: [...start.gaps] };
  const fits = async (change: Partial<Kernel>, input: Partial<KernelInput>): Promise<boolean> => {
    const { output } = await observe(
      runner,
      { ...kernel, ...change },
      { ...kernel.base, ...input },
    );
    return output !== undefined && misfit(output) < FITS;
  };
  const firstFitting = async (role: 'mask' | 'bias', forms: MaskForm[]): Promise<boolean> => {
    for (const form of forms.map((each) => ({ ...each, isRequired: start[role]?.isRequired }))) {
      const mask = form.axes.includes('q') ? 'scattered' : 'padding';
      const given: Partial<KernelInput> = role === 'mask' ? { mask } : { bias: true };
      const short = roundedUp(SHORT, kernel.stated.multiple ?? 1);
      const isForm =
        (await fits({ [role]: form }, given)) ||
        (await fits({ [role]: form }, { ...given, queries: short, keys: short }));
      if (!isForm) continue;
      kernel[role] = form;
      return true;
    }
    return false;
  };
  const [mask, bias] = [argumentFor(kernel, 'mask'), argumentFor(kernel, 'bias')];
  const byQuery: MaskAxes[] = ['bhqk', 'bqk', 'qk'];
  if (mask) {
    const byKey: MaskAxes[] = /mask/i.test(mask.name) ? ['bk'] : ['b'];
    const order = /pad|key|kv|len/i.test(mask.name)
      ? [...byKey, ...byQuery]
      : [...byQuery, ...byKey];
    const forms = order.flatMap((axes) =>
      (['keep', 'hide', 'add'] as const).map((kind) => ({ axes, kind })),
    );
    if (!(await firstFitting('mask', forms))) {
      kernel.gaps.push(
        `${mask.name} did not act as a boolean or additive mask of any usual shape, so masks were not tested. That may be a fault.`,
      );
    }
  }
  const added = (bias ? [...byQuery, 'bk' as const] : kernel.mask ? [kernel.mask.axes] : []).map(
    (axes) => ({ axes, kind: 'add' as const }),
  );
  if (!(await firstFitting('bias', added)) && bias) {
    kernel.gaps.push(
      `${bias.name} was not added to the scaled scores in any usual shape, so biases were not tested. That may be a fault.`,
    );
  }
  if (!bias && kernel.bias) kernel.bias.isRequired = false;

  // A kernel need not broadcast, so the shapes that it does not are left out.
  const { axes = '' } = kernel.mask ?? kernel.bias ?? {};
  kernel.maskLayouts = axes.includes('q') ? ['full', 'column-major'] : ['full'];
  if (axes === 'bhqk') {
    kernel.maskLayouts.push('expanded');
    const keyHeads = /[he]/.test(kernel.axes) ? 2 : 1;
    const given = kernel.mask ? { mask: 'padding' as const } : { bias: true };
    for (const maskLayout of MASK_LAYOUTS.slice(3))
      if (await fits({}, { ...given, keyHeads, maskLayout })) kernel.maskLayouts.push(maskLayout);
  }
  return kernel;
}
