/** Reads `# attnscope: kernel[...]`, which corrects what was found or narrows the sweep. */
import type { SourceLine } from '../capture/schema';
import { CheckProblem } from '../common/problems';
import { eitherOf } from '../model/format';
import { AXIS_ORDERS, type AxisOrder, INPUT_DTYPES, type KernelInput } from '../model/kernel-input';

export const SKIPPABLE = [
  'layouts',
  'unequal_lengths',
  'value_dim',
  'grouped_heads',
  'empty_rows',
  'hard_values',
  'backward',
] as const;
const CORNERS = ['top-left', 'bottom-right'] as const;
const LARGEST_SIZE = 1024;

export interface Stated {
  axes?: AxisOrder;
  causal?: boolean;
  corner?: (typeof CORNERS)[number];
  scale?: number | 'usual';
  dtypes?: KernelInput['dtype'][];
  headDims?: number[];
  multiple?: number;
  skipped: (typeof SKIPPABLE)[number][];
  /** By parameter, the Python source to pass. */
  values: Map<string, string>;
}

const COMMENT = /#\s*attnscope\s*:\s*kernel\b\s*(?:\[(.*)\])?/i;
/** Up to a comma that is outside brackets and quotes. */
const ITEM = /(?:\([^)]*\)|\[[^\]]*\]|"[^"]*"|'[^']*'|[^,])+/g;

class BadValue extends Error {}

const SETTINGS: Record<string, (text: string) => Partial<Stated>> = {
  axes: (text) => ({ axes: oneOf(AXIS_ORDERS, text) }),
  causal: (text) => ({ causal: oneOf(['true', 'false'], text) === 'true' }),
  corner: (text) => ({ corner: oneOf(CORNERS, text.replace('_', '-')) }),
  scale: (text) => ({ scale: bare(text) === 'usual' ? 'usual' : positive(text) }),
  dtype: (text) => ({
    dtypes: text.split('|').map((each) => oneOf(INPUT_DTYPES, each.replace('torch.', ''))),
  }),
  head_dim: (text) => ({ headDims: text.split('|').map(size) }),
  multiple: (text) => ({ multiple: size(text) }),
  skip: (text) => ({ skipped: text.split('|').map((each) => oneOf(SKIPPABLE, each)) }),
};

export function statedIn(comments: SourceLine[], parameters: string[]): Stated {
  const stated: Stated = { skipped: [], values: new Map() };
  for (const { text, ...place } of comments) {
    const match = COMMENT.exec(text);
    if (!match) continue;
    const refuse = (message: string): CheckProblem =>
      new CheckProblem({
        code: 'usage',
        message,
        nextStep: 'Write it as in # attnscope: kernel[axes=bshd, causal=True, block_size=32].',
        ...place,
      });
    const inside = match.at(1);
    if (inside === undefined) throw refuse('The comment has no closed square brackets.');
    for (const item of (inside.match(ITEM) ?? []).filter((each) => each.trim())) {
      const [, name, value = 'True'] = /^\s*([^=]*?)\s*(?:=\s*(.*?))?\s*$/.exec(item) ?? [];
      const read = new Map(Object.entries(SETTINGS)).get(name);
      if (!read && !parameters.includes(name)) {
        const known = eitherOf(Object.keys(SETTINGS));
        throw refuse(`The comment's "${name}" is not a parameter of the kernel, nor ${known}.`);
      }
      try {
        const setting = read?.(value) ?? {};
        const skipped = [...stated.skipped, ...(setting.skipped ?? [])];
        Object.assign(stated, setting, { skipped });
      } catch (error) {
        if (!(error instanceof BadValue)) throw error;
        throw refuse(`The comment's ${name} is "${value}", but should be ${error.message}.`);
      }
      const passed = read ? passedFor(name, stated) : value;
      if (passed && parameters.includes(name)) stated.values.set(name, passed);
    }
  }
  return stated;
}

/** A setting that is also a parameter's name is passed to it. */
function passedFor(name: string, { causal, scale }: Stated): string | undefined {
  if (name === 'causal') return causal ? 'True' : 'False';
  return name === 'scale' && typeof scale === 'number' ? String(scale) : undefined;
}

function bare(text: string): string {
  return text
    .trim()
    .replace(/^["']|["']$/g, '')
    .toLowerCase();
}

function oneOf<T extends string>(choices: readonly T[], text: string): T {
  const chosen = choices.find((each) => each === bare(text));
  if (chosen) return chosen;
  throw new BadValue(eitherOf(choices));
}

function positive(text: string): number {
  if (Number(text) > 0 && Number(text) < Infinity) return Number(text);
  throw new BadValue('a number above 0, or usual for 1/sqrt(head dim)');
}

function size(text: string): number {
  if (/^\s*[1-9]\d*\s*$/.test(text) && Number(text) <= LARGEST_SIZE) return Number(text);
  throw new BadValue(`a whole number from 1 to ${LARGEST_SIZE}`);
}
