/** What is known of a kernel: how to call it, and which attention it should compute. */
import type { Form } from '../../kernels/attention';
import { type Axes, type KernelInput, offsetsOf } from '../model/kernel-input';
import type { FloatDtype } from '../model/precision';
import type { Stated } from './comment';
import type { Argument, Role } from './signature';
import type { Subject, TritonFacts } from './worker';

/** A mask's axes: batch, head, query and key. `b` holds each sample's number of keys. */
export type MaskAxes = 'bhqk' | 'bqk' | 'qk' | 'bk' | 'b';

export interface MaskForm {
  axes: MaskAxes;
  /** True shows a key, True hides it, or the values are added to the scores. */
  kind: 'keep' | 'hide' | 'add';
  /** It cannot be None. */
  isRequired?: boolean;
}

/** An argument of w shows floor(w * share) - less keys on one side. A share of 0 is no limit. */
export interface WindowSide {
  share: number;
  less: number;
}

export type WindowForm = Record<'before' | 'after', WindowSide>;

export interface Kernel extends Axes {
  subject: Subject;
  arguments: Argument[];
  stated: Stated;
  /** A round, contiguous input that it takes. */
  base: KernelInput;
  corner: 'top-left' | 'bottom-right';
  /** Its corner is the bottom-right for a single query alone. */
  decodes?: boolean;
  /** Without an argument, its scale is factor * headDim ** power. */
  scale: { factor: number; power: number };
  dividesByScale?: boolean;
  /** Those that it has with no argument for them. */
  ownSoftCap?: number;
  ownWindow?: Form['window'];
  /** What its window argument does. Absent where that has no effect. */
  windows: Partial<Record<'causal' | 'full', WindowForm>>;
  mask?: MaskForm;
  /** The bias goes through the mask's argument if there is no other. */
  bias?: MaskForm;
  maskLayouts: KernelInput['maskLayout'][];
  /** It rounds to this inside, whatever it is given. */
  innerDtype?: FloatDtype;
  /** Why only its forward pass is tested. */
  withoutBackward?: string;
  triton?: TritonFacts;
  /** Options that could not be tested, a sentence each. */
  gaps: string[];
}

export const USUAL_SCALE = { factor: 1, power: -0.5 };
export const NO_LIMIT = 2 ** 20;
const OTHER_SCALE = 1.7;

export function argumentFor(kernel: Pick<Kernel, 'arguments'>, role: Role): Argument | undefined {
  return kernel.arguments.find((each) => each.role === role);
}

export function scaleOf({ scale }: Kernel, input: KernelInput): number {
  return input.scale === 'other'
    ? Number((OTHER_SCALE / Math.sqrt(input.headDim)).toPrecision(3))
    : scale.factor * input.headDim ** scale.power;
}

export function windowFormOf(kernel: Kernel, input: KernelInput): WindowForm | undefined {
  return kernel.windows[input.causal ? 'causal' : 'full'];
}

export function formOf(kernel: Kernel, input: KernelInput): Form {
  const form = input.window ? windowFormOf(kernel, input) : undefined;
  const keysOn = ({ share, less }: WindowSide): number =>
    share ? Math.max(0, Math.floor(input.window * share) - less) : NO_LIMIT;
  return {
    causal: input.causal,
    corner: kernel.decodes && input.queries === 1 ? 'bottom-right' : kernel.corner,
    window: form ? { before: keysOn(form.before), after: keysOn(form.after) } : kernel.ownWindow,
    softCap: input.softCap || kernel.ownSoftCap,
    packing:
      input.packing === 'none'
        ? undefined
        : { queryOffsets: offsetsOf(input, 'queries'), keyOffsets: offsetsOf(input, 'keys') },
  };
}

/** By index, the settings of every autotuned kernel together. */
export function configurationsOf({ triton }: Kernel): Record<string, unknown>[] {
  const tuned = Object.entries(triton?.configurations ?? {}).filter(([, all]) => all.length > 1);
  const count = Math.max(0, ...tuned.map(([, all]) => all.length));
  const isShared = (name: string): boolean => tuned.filter(([, [one]]) => name in one).length > 1;
  return Array.from({ length: count }, (_, at) =>
    Object.fromEntries(
      tuned.flatMap(([kernel, all]) =>
        Object.entries(all[at % all.length])
          .filter(([name, value]) => all.some((other) => other[name] !== value))
          .map(([name, value]) => [isShared(name) ? `${kernel}'s ${name}` : name, value]),
      ),
    ),
  );
}

export function describeConfiguration(settings: Record<string, unknown>): string {
  return Object.entries(settings)
    .map(([name, value]) => `${name}=${String(value)}`)
    .join(', ');
}

const TILE_NAME = /block|tile|chunk|^b[a-z]$/i;
/** Triton kernels tile the head dimension too. */
const WIDTH_NAME = /dim|dmodel|head|_d[a-z]?$|^b[kvd]$/i;

/** Tile sizes along the sequence, as far as the names of constants and arguments tell. */
export function tilesOf(kernel: Kernel): number[] {
  const named = [
    ...Object.entries({ ...kernel.subject.constants, ...kernel.triton?.constants }),
    ...Object.values(kernel.triton?.configurations ?? {}).flatMap((all) =>
      all.flatMap((each) => Object.entries(each)),
    ),
    ...kernel.arguments.map((each) => [each.name, Number(each.value ?? each.default)] as const),
  ];
  const sizes = named
    .filter(([name]) => TILE_NAME.test(name) && !WIDTH_NAME.test(name))
    .map(([, size]) => Number(size))
    .filter((size) => Number.isInteger(size) && size >= 4 && size <= 512);
  return [...new Set(sizes)].sort((a, b) => a - b);
}
