/** Caveats for kernels unlike any recorded compile, whose estimates need a wider range. */
import type { Engine, Loop } from './formula/loop';
import { flexRelease } from './releases';
import type { FlexKernel, TileCall } from './types';

export interface Caveat {
  sentence: string;
  /** The range grows by this share of the figure, both ways. */
  share: number;
}

/** For known buffers at an untested size. */
const SMALL = 0.1;
/** For kernels that may have other buffers. A Triton release has changed a figure by this much. */
const LARGE = 0.35;

const COMPILED_TARGETS = /^(sm_(70|75|80|86|89|90|100|120|121)|gfx(90a|942))$/;

/** Every recorded compile left the others at their defaults. */
const TILE_OPTIONS =
  /^(fwd_|bwd_)?(BLOCK_[MN][12]?|num_(stages|warps)|BACKEND|FORCE_USE_FLEX_ATTENTION)$/;
const LAYOUT_OPTIONS = /USE_TMA|matrix_instr_nonkdim|kpack|PRESCALE_QK|num_consumer_groups/;

export const otherOptionsOf = ({ options }: TileCall): string[] =>
  Object.keys(options).filter((name) => !TILE_OPTIONS.test(name));

export function caveatsAbout({ call, target }: FlexKernel, loops: Loop[]): Caveat[] {
  const [{ engine, capability, triton, stages, warps, qkDim, vDim }] = loops;
  const release = flexRelease(call.torch);
  const pairs = call.captured.filter(({ by }) => by === 'pair').length;
  const options = otherOptionsOf(call).filter(
    (name) => LAYOUT_OPTIONS.test(name) && call.options[name],
  );
  const isTf32On = (kind: Engine): boolean =>
    call.dtype === 'f32' && loops.some((loop) => loop.engine === kind);
  const fewTf32 = `Few TF32 kernels were compiled for ${target}.`;
  const caveats: [applies: boolean, share: number, sentence: string][] = [
    [
      release.caveat !== undefined,
      LARGE,
      `The model is that of Triton ${release.triton}, and this release may ship another.`,
    ],
    [!COMPILED_TARGETS.test(target), LARGE, `No kernel was compiled for ${target}.`],
    [options.length > 0, LARGE, `No kernel was compiled with ${options.join(' or ')}.`],
    [
      engine === 'mfma',
      0,
      "AMD's figures come from the Triton on PyPI, and ROCm's builds of PyTorch bring their own.",
    ],
    [
      capability === 70 && triton < 3,
      SMALL,
      `Few kernels were compiled for sm_70 with Triton ${release.triton}.`,
    ],
    [isTf32On('wgmma'), SMALL, fewTf32],
    [isTf32On('tcgen05'), LARGE, fewTf32],
    [
      pairs > 2 || call.captured.length > 3,
      SMALL,
      'No kernel was compiled with so many captured tensors.',
    ],
    [
      Math.max(qkDim, vDim) > 256 || Math.min(qkDim, vDim) < 32,
      SMALL,
      'Few kernels were compiled with head dims under 32 or over 256.',
    ],
    [
      loops.some(({ held, streamed }) => Math.max(held, streamed) > 128),
      SMALL,
      'No kernel was compiled with a tile side over 128.',
    ],
    [warps < 2 || warps > 8, SMALL, `Few kernels were compiled with num_warps=${warps}.`],
    [
      stages > (engine === 'mfma' ? 3 : 5),
      SMALL,
      `No kernel was compiled with num_stages=${stages}.`,
    ],
  ];
  return caveats.filter(([applies]) => applies).map(([, share, sentence]) => ({ sentence, share }));
}
