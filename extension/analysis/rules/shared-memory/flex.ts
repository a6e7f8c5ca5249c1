/** A flex_attention call whose kernel could not be built, or would not be on another GPU. */

import { COMMON_GPU, type Gpu } from '../../../model/gpus';
import { alternativesFor } from '../../../model/tiles/advice';
import { flexFit } from '../../../model/tiles/fit';
import { planTiles, type TilePlan, type TileQuestion } from '../../../model/tiles/plan';
import { type Direction, DIRECTIONS, type KernelOptions } from '../../../model/tiles/types';
import { describeNeed } from '../../../model/tiles/wording';
import { accountOf, type TileAccount } from '../../../text/tile-account';
import type { Tiled } from '../../read/tiles/tiled';
import type { Claim } from '../cause';

interface FlexAccount extends TileAccount {
  /** The `kernel_options` that its fix names. */
  options?: KernelOptions | undefined;
}

export interface FlexClaim extends Claim, Pick<FlexAccount, 'options'> {
  direction: Direction;
}

export interface Outlook {
  question: TileQuestion;
  plan: TilePlan;
}

/** Inductor's own checks raise while it lowers, and Triton's while it compiles. */
const BROKEN_RULE = /LoweringException|CompilationError|CompileTimeAssertion|NYI|embedding dim/i;

function accountFor(question: TileQuestion, plan: TilePlan): FlexAccount | undefined {
  if (plan.outcome === 'fits') return undefined;
  const alternatives = alternativesFor(question);
  const account = accountOf(question, plan, alternatives);
  const isAboutTiles = (plan.refusal?.kind ?? 'illegal') === 'illegal';
  return account && { ...account, options: isAboutTiles ? alternatives.at(0)?.options : undefined };
}

export function flexCrash({ subject, process, crash }: Tiled): FlexClaim | undefined {
  const { call, gpu, figures } = subject;
  if (!crash || !gpu) return undefined;
  const { direction, overflowing } = crash;
  const question = { ...subject, gpu, direction };
  const account = overflowing
    ? accountFor(question, {
        outcome: 'overflows',
        remarks: [],
        fit: flexFit(call, gpu, overflowing, figures),
      })
    : refusalBehind([process.exception?.type, process.exception?.message].join(': '), question);
  return account && { ...account, severity: 'error', direction, isCrash: true };
}

/** The rules speak only where they predict the very kind of error that was raised. */
function refusalBehind(errorText: string, question: TileQuestion): FlexAccount | undefined {
  const plan = planTiles(question);
  const expected = accountFor(question, plan);
  if (!errorText.includes('NoValidChoicesError'))
    return plan.refusal?.kind === 'illegal' && BROKEN_RULE.test(errorText) ? expected : undefined;
  // Under max-autotune, tiles that overflow are dropped one by one until none is left.
  if (plan.refusal ?? (question.call.maxAutotune && expected?.isFailure)) return expected;
  const { direction, gpu } = question;
  const memory = plan.fit
    ? ` The tiles that it should have tried need ${describeNeed(plan.fit, gpu)}.`
    : '';
  return {
    code: 'no-kernel-config',
    isFailure: true,
    figures: [],
    title: `${direction} gets no usable kernel`,
    message: `Inductor is left with no configuration for ${direction}, and no known rule says why.${memory}`,
    fix: 'Run with TORCH_LOGS=+inductor to see why each was dropped, and compile with mode="max-autotune-no-cudagraphs", which tries more.',
  };
}

/** With no calls, it was inside a compiled model. */
function wasCompiled(calls: Tiled['calls']): boolean {
  return calls.length === 0 || calls.some(({ flex }) => flex?.compiled);
}

function isSameDevice(one: Gpu, other: Gpu | undefined): boolean {
  return one.target === other?.target && one.limits.sharedPerBlock === other.limits.sharedPerBlock;
}

/** The directions that a call needs, each with its plan on the GPU to look at. */
export function outlookOn(
  { subject, calls, kernels, crash }: Tiled,
  named: Gpu | undefined,
): Outlook[] {
  const isOnCpu = calls.at(0)?.device === 'cpu';
  const gpu = named ?? (isOnCpu ? COMMON_GPU : subject.gpu);
  if (!gpu || calls.at(0)?.tensors.q.dtype === 'float64') return [];
  const hasBackward =
    calls.some(({ learned }) => learned?.length) ||
    subject.call.captured.some(({ learned }) => learned) ||
    kernels.some(({ flex }) => flex?.direction === 'backward');
  const isWhereItRan = isSameDevice(gpu, subject.gpu);
  const ranCompiled = wasCompiled(calls);
  if (isWhereItRan && crash) return [];
  return DIRECTIONS.filter((direction) => hasBackward || direction === 'forward')
    .map((direction) => ({ ...subject, gpu, direction }))
    .map((question) => ({ question, plan: planTiles(question) }))
    .filter(({ plan: { fit, fallback = fit } }) =>
      // What really ran is better evidence than its model.
      isWhereItRan && (ranCompiled || !named) ? fallback?.footprint.basis === 'compiler' : true,
    );
}

export function flexForecast(
  { calls, subject }: Tiled,
  outlooks: Outlook[],
  named: Gpu | undefined,
): FlexClaim[] {
  const isCompiled = wasCompiled(calls);
  const accounts = outlooks.flatMap(({ question, plan }) => {
    const account = accountFor(question, plan);
    const hasRun =
      isSameDevice(question.gpu, subject.gpu) && plan.fallback?.footprint.basis === 'compiler';
    return account ? [{ ...account, question, hasRun }] : [];
  });
  return [...new Set(accounts.map(({ code }) => code))].map((code) => {
    const own = accounts.filter((each) => each.code === code);
    // Its options cure both directions.
    const first = own.findLast(({ isFailure }) => isFailure) ?? own[0];
    const { question, hasRun, ...gravest } = first;
    const others = own.filter((each) => each !== first).map(({ title }) => ` Also, ${title}.`);
    const { gpu, direction } = question;
    const opening = hasRun
      ? ''
      : `predicted, not run: ${isCompiled ? '' : 'once under torch.compile, '}on ${gpu.name}, `;
    return {
      ...gravest,
      direction,
      figures: own.flatMap(({ figures }) => figures),
      severity: named && isCompiled && gravest.isFailure ? 'warning' : 'note',
      message: opening + gravest.message + others.join(''),
      predicted: hasRun ? undefined : { backend: 'flex', gpu: gpu.name },
    };
  });
}
