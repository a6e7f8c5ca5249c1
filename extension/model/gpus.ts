/** The GPUs that a prediction can be made for. */

const CARDS: Record<string, string[]> = {
  sm_70: ['V100'],
  sm_75: ['T4'],
  sm_80: ['A100'],
  sm_86: ['A10', 'RTX 3090'],
  sm_89: ['L4', 'RTX 4090'],
  sm_90: ['H100', 'H200'],
  sm_100: ['B200'],
  sm_120: ['RTX 5090'],
  gfx90a: ['MI250X'],
  gfx942: ['MI300X'],
};

export interface Gpu {
  name: string;
  /** NVIDIA's compute capability, as in sm_86. AMD's cards have none. */
  capability?: number | undefined;
}

function simplified(name: string): string {
  return name.toLowerCase().replace(/^\s*(nvidia|amd)|[\s_-]/g, '');
}

export const GPU_NAMES = Object.values(CARDS).flat().map(simplified);

/** By card or by target, in any case and with any spacing. */
export function findGpu(text: string): Gpu | undefined {
  for (const [target, cards] of Object.entries(CARDS)) {
    const name = [target, ...cards].find((each) => simplified(each) === simplified(text));
    if (name)
      return { name, capability: target.startsWith('sm_') ? Number(target.slice(3)) : undefined };
  }
  return undefined;
}
