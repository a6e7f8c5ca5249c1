/** Inductor's autotuner is left with no kernel. Its advice to add ATEN is for matmuls alone. */
import { NO_VALID_CHOICES, overflowIn, triedChoices } from '../../errors/compiler';
import { listed } from '../../model/format';
import { planTiles } from '../../model/tiles/plan';
import { describeNeed, describeTiles } from '../../text/tiles/describe';
import { isAttention } from '../log/frames';
import type { Setup } from '../log/setup';
import { loweredIn, loweringView, refusalsOf, type Refused } from '../tiles/lowering';
import type { Cause, Interpretation, KnownError } from './known-error';
import { overflowCause, SMALLER_FLEX_TILES } from './out-of-resource';

const SHARED = { code: 'no-kernel-config', title: 'the compiler has no kernel to try' } as const;
const ALL_DISCARDED: Cause = {
  ...SHARED,
  message:
    "Inductor discarded every tile configuration before it compiled one. torch 2.6 does that to backward at head dim 128, where its only default has 8 warps, and most releases do it where the tiles do not divide the block mask's BLOCK_SIZE.",
  fix: 'On torch 2.6, compile with mode="max-autotune-no-cudagraphs" or move to 2.7. Otherwise create the block mask with BLOCK_SIZE=128.',
};
const NONE_COMPILES: Cause = {
  ...SHARED,
  message:
    'Triton could compile no candidate, as with q, k and v of different dtypes or tiles that break one of its rules. It logs its own error above this one.',
  fix: 'Give q, k and v one dtype, and try without kernel_options.',
};
const NONE_FITS: Cause = {
  code: 'shared-memory',
  title: 'no candidate fits in shared memory',
  message: 'Every candidate that the autotuner tried was too large for this GPU.',
  fix: SMALLER_FLEX_TILES,
};
const CHECK = "A check decides it, from the call's real options, release and GPU.";

export const noValidChoices: KnownError = {
  signature: NO_VALID_CHOICES,

  explain({ message, earlier, site }, setup) {
    const target = /target: ([\w.]{1,100})/.exec(message)?.[1];
    const isFlex = target?.startsWith('flex_') ?? site.some(isAttention);
    const isOther = target ?? site.some(({ file }) => /kernel[\\/](?:b?mm|conv)/.test(file));
    if (!isFlex && isOther) return otherOperation(target ?? 'a matmul or a convolution');
    const lowered = loweredIn(message, setup);
    const views = lowered ? [loweringView(lowered, setup)] : [];
    const unnamed = isFlex
      ? undefined
      : 'The text does not name the operation, which may be a matmul. For flex_attention:';
    if (triedChoices(message)) {
      const overflow = isFlex ? overflowIn(earlier) : undefined;
      if (overflow) return { causes: [{ ...NONE_FITS, ...overflowCause(overflow) }], views };
      const causes = [...(isFlex ? [] : [ALL_DISCARDED]), NONE_COMPILES, NONE_FITS];
      const uncertainty = unnamed ?? 'Every candidate failed, and the error does not say how.';
      return { causes, uncertainty, check: CHECK, views };
    }
    const refusals = (lowered ? refusalsOf(lowered, setup.gpu) : []).filter(isSilent);
    if (refusals.length === 0)
      return { causes: [ALL_DISCARDED], uncertainty: unnamed, check: CHECK, views };
    const byFix = new Map(refusals.toReversed().map((each) => [each.refusal.fix, each]));
    const distinct = refusals.filter((each) => byFix.get(each.refusal.fix) === each);
    const releases = listed([
      ...new Set(refusals.map(({ question }) => question.call.torch ?? '')),
    ]);
    const isSettled = distinct.length === 1;
    const inferred = setup.versions.torch
      ? ''
      : ` The log names no release, and only ${releases} would discard this call.`;
    return {
      causes: distinct.map((each) => causeOf(each, isSettled ? inferred : '', setup)),
      uncertainty: isSettled ? undefined : 'Which rule applies depends on the release and the GPU.',
      check: isSettled ? undefined : CHECK,
      views: [loweringView(distinct[0].question, setup)],
    };
  },
};

function otherOperation(name: string): Interpretation {
  const message = `None of the backends that the autotuner may use has a kernel for ${name} on this GPU.`;
  const fix =
    'Add ATEN to max_autotune_gemm_backends or max_autotune_conv_backends in torch._inductor.config, or compile without max-autotune.';
  return {
    causes: [{ ...SHARED, message, fix }],
    uncertainty: 'The operation is not flex_attention, and may be no part of attention.',
  };
}

/** Other rules have errors of their own. */
function isSilent({ refusal }: Refused): boolean {
  return refusal.kind === 'discarded' && /discards|must divide/.test(refusal.rule);
}

function causeOf({ question, refusal }: Refused, suffix: string, { gpu }: Setup): Cause {
  const { fit } = planTiles(question);
  const next =
    gpu && fit?.fits === false
      ? ` It is the next problem, though: the ${describeTiles(fit.tiles)} need ${describeNeed(fit, gpu)}.`
      : '';
  const memory = ` Nothing was compiled, so shared memory is not the cause.${next}`;
  return { ...SHARED, message: `${refusal.rule}${suffix}${memory}`, fix: refusal.fix };
}
