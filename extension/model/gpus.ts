/** The GPUs that a prediction can be made for, and what one multiprocessor of each can hold. */

export interface GpuLimits {
  /** In bytes: the most that a kernel may ask for. */
  sharedPerBlock: number;
  sharedPerSm: number;
  /** What the driver adds to each block's shared memory, and the step that it rounds up to. */
  sharedReserved: number;
  sharedGranule: number;
  registersPerSm: number;
  warpsPerSm: number;
  blocksPerSm: number;
}

/** A compiler target, such as sm_86 or gfx942. Captures NVIDIA's number, or AMD's. */
export const TARGET = /^(?:sm_(\d{2,3})[af]?|gfx(\d{2,3})[\da-f])$/;

export interface Gpu {
  name: string;
  /** As in sm_86 or gfx942. */
  target: string;
  /** NVIDIA's compute capability, as in sm_86. AMD's cards have none. */
  capability?: number;
  limits: GpuLimits;
}

/** The limits of one multiprocessor: shared memory, bytes reserved per block, warps and blocks. */
function limits(kib: number, reserved: number, warps: number, blocks: number): GpuLimits {
  return {
    sharedPerSm: kib * 1024,
    sharedPerBlock: kib * 1024 - reserved,
    sharedReserved: reserved,
    sharedGranule: reserved ? 128 : 256,
    registersPerSm: 65_536,
    warpsPerSm: warps,
    blocksPerSm: blocks,
  };
}

const CDNA = { ...limits(64, 0, 32, 16), sharedGranule: 512, registersPerSm: 131_072 };

/** `otherNames` are further cards, and other ways to write the listed ones, once `simplified`. */
const TARGETS: [target: string, cards: string[], limits: GpuLimits, otherNames?: RegExp][] = [
  ['sm_70', ['V100'], limits(96, 0, 64, 32), /^v100s?$/],
  ['sm_75', ['T4'], limits(64, 0, 32, 16), /^(rtx)?20[678]0(ti|super)?$/],
  ['sm_80', ['A100'], limits(164, 1024, 64, 32), /^a(100|800|30)$/],
  [
    'sm_86',
    ['A10', 'RTX 3090'],
    limits(100, 1024, 48, 16),
    /^(a10g|a40|(rtx)?a[456]000|(rtx)?30[5-9]0(ti)?)$/,
  ],
  [
    'sm_89',
    ['L4', 'RTX 4090'],
    limits(100, 1024, 48, 24),
    /^(l40s?|(rtx)?40[5-9]0(ti)?(super)?|rtx6000ada(generation)?)$/,
  ],
  ['sm_90', ['H100', 'H200'], limits(228, 1024, 64, 32), /^(g?h200|h100|h800|h20)$/],
  ['sm_100', ['B200'], limits(228, 1024, 64, 32), /^g?b200$/],
  ['sm_120', ['RTX 5090'], limits(100, 1024, 48, 24), /^(rtx)?50[5-9]0(ti)?$/],
  ['sm_121', ['GB10'], limits(100, 1024, 48, 24)],
  ['gfx90a', ['MI250X'], CDNA, /^mi2[15]0$/],
  ['gfx942', ['MI300X'], CDNA, /^mi3(00a|25x)$/],
];

function gpuOf(name: string, target: string, limits: GpuLimits): Gpu {
  const capability = target.startsWith('sm_') ? Number(target.slice(3)) : undefined;
  return { name, target, capability, limits };
}

export const GPUS = TARGETS.flatMap(([target, cards, limits]) =>
  cards.map((card) => gpuOf(card, target, limits)),
);
/** The GPU that is assumed when none is named. */
export const [COMMON_GPU] = GPUS.filter(({ name }) => name === 'A100');
const BY_TARGET = TARGETS.map(([target, , limits]) => gpuOf(target, target, limits));

function simplified(name: string): string {
  return name.toLowerCase().replace(/nvidia|amd|geforce|tesla|instinct|[\s_-]/g, '');
}

/** As in A100-SXM4-80GB. */
const BOARD = /[\s_-](sxm\d?|pcie|nvl|hbm\w*|\d+ ?gb)\b/gi;

export const KNOWN_GPUS = `${GPUS.map(({ name }) => simplified(name)).join(', ')}, or a target such as sm_86`;

/** By card or by target, in any case and with any spacing. The user's own come first. */
export function findGpu(text: string, own: Gpu[] = []): Gpu | undefined {
  const listed = [...own, ...GPUS, ...BY_TARGET];
  const named = (name: string): Gpu | undefined =>
    listed.find((each) => simplified(each.name) === simplified(name));
  const card = text.replace(BOARD, '').trim();
  const [target] = TARGETS.find(([, , , otherNames]) => otherNames?.test(simplified(card))) ?? [];
  return (
    named(text) ??
    named(card) ??
    (target ? gpuOfDevice({ name: card.toUpperCase(), target }) : undefined)
  );
}

/** A card as its driver names it. Its target settles the limits. */
export function gpuOfDevice({ name, target }: Pick<Gpu, 'name' | 'target'>): Gpu | undefined {
  const known = findGpu(target);
  return known && { ...known, name: name.replace(/^(NVIDIA|AMD) (GeForce |Instinct )?/i, '') };
}

/** Triton lays out shared memory in the same way within each of these. */
const FAMILIES = [/^sm_(8\d|12\d)$/, /^gfx(90a|942)$/];

export function compilesAlike(target: string, other: string): boolean {
  return target === other || FAMILIES.some((each) => each.test(target) && each.test(other));
}

const LIMIT_NAMES = Object.keys(CDNA) as (keyof GpuLimits)[];

/** If only one shared-memory limit is given, the other is derived from it. */
export function withLimits(like: Gpu, name: string, given: Partial<GpuLimits>): Gpu {
  const { sharedReserved, ...limits } = { ...like.limits, ...given };
  if (given.sharedPerBlock)
    limits.sharedPerSm = given.sharedPerSm ?? given.sharedPerBlock + sharedReserved;
  else limits.sharedPerBlock = Math.max(0, limits.sharedPerSm - sharedReserved);
  return { ...like, name, limits: { ...limits, sharedReserved } };
}

/** What is wrong with a limit as the user gave it. */
export function faultInLimit(name: string, value: unknown): string | undefined {
  if (!LIMIT_NAMES.some((known) => known === name))
    return `There is no limit "${name}". The limits are ${LIMIT_NAMES.join(', ')}.`;
  const least = name === 'sharedReserved' ? 0 : 1;
  const isValid = typeof value === 'number' && Number.isSafeInteger(value) && value >= least;
  return isValid ? undefined : `${name} must be a whole number, ${least} or more.`;
}
