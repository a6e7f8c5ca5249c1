/** A flex_attention call whose kernel could not be built, or would not be on another GPU. */

import { LOWERING_REFUSED, NO_VALID_CHOICES } from '../../../errors/compiler';
import type { Gpu } from '../../../model/gpus';
import { alternativesFor } from '../../../model/tiles/advice';
import { flexFit } from '../../../model/tiles/fit';
import { planTiles, type TilePlan, type TileQuestion } from '../../../model/tiles/plan';
import type { Direction, KernelOptions } from '../../../model/tiles/types';
import { describeNeed } from '../../../text/tiles/describe';
import { type TileFinding, tileFindingOf } from '../../../text/tiles/finding';
import { isSameLine } from '../../read/places';
import { formKey, type Tiled } from '../../read/tiles/tiled';
import { isSameDevice, type PlannedFlex, wasCompiled } from '../../read/tiles/tilings';
import type { Detection, Rule } from '../rule';
import { editAt } from '../shared/edits';

interface FlexAccount extends TileFinding {
  /** The `kernel_options` that its fix names. */
  options?: KernelOptions | undefined;
}

type InDirection = Detection & Pick<FlexAccount, 'options'> & { direction: Direction };

function accountFor(question: TileQuestion, plan: TilePlan): FlexAccount | undefined {
  if (plan.outcome === 'fits') return undefined;
  const alternatives = alternativesFor(question);
  const account = tileFindingOf(question, plan, alternatives);
  const isAboutTiles = (plan.refusal?.kind ?? 'illegal') === 'illegal';
  return account && { ...account, options: isAboutTiles ? alternatives.at(0)?.options : undefined };
}

export const flexTiles: Rule = ({ tilings: { flex }, gpu }) =>
  flex.flatMap((own) => {
    const { site, calls, process, subject } = own;
    // Options that suit one form of a call may not suit another that its line makes.
    const isEditable =
      calls.length > 0 &&
      flex.every(
        (each) =>
          !isSameLine(each.site.location, site.location) ||
          formKey(each.subject.call) === formKey(subject.call),
      );
    return [flexCrash(own) ?? [], flexForecast(own, gpu)]
      .flat()
      .map(({ direction, options, ...found }) => {
        const call = calls.at(found.isCrash ? -1 : 0);
        const [step, time, tiles] = [
          call?.step ?? process.steps,
          call?.time ?? 0,
          { subject: own.index, direction },
        ];
        return {
          ...found,
          edit:
            options && isEditable
              ? editAt(site.location, { kind: 'kernel-options', options })
              : undefined,
          at: { site, call, process, step, time, tiles },
        };
      });
  });

function flexCrash({ subject, process, crash }: Tiled): InDirection | undefined {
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

/** The tile rules explain an error only if they predict that kind of error. */
function refusalBehind(errorText: string, question: TileQuestion): FlexAccount | undefined {
  const plan = planTiles(question);
  const expected = accountFor(question, plan);
  if (!NO_VALID_CHOICES.test(errorText))
    return plan.refusal?.kind === 'illegal' && LOWERING_REFUSED.test(errorText)
      ? expected
      : undefined;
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

function flexForecast(
  { calls, subject, plans }: PlannedFlex,
  named: Gpu | undefined,
): InDirection[] {
  const isCompiled = wasCompiled(calls);
  const accounts = plans.flatMap(({ question, plan }) => {
    const account = accountFor(question, plan);
    const hasRun =
      isSameDevice(question.gpu, subject.gpu) && plan.fallback?.footprint.basis === 'compiler';
    return account ? [{ ...account, question, hasRun }] : [];
  });
  return [...new Set(accounts.map(({ code }) => code))].map((code) => {
    const own = accounts.filter((each) => each.code === code);
    // Its options cure both directions.
    const first = own.findLast(({ isFailure }) => isFailure) ?? own[0];
    const { question, hasRun, ...worst } = first;
    const others = own.filter((each) => each !== first).map(({ title }) => ` Also, ${title}.`);
    const { gpu, direction } = question;
    const opening = hasRun
      ? ''
      : `predicted, not run: ${isCompiled ? '' : 'once under torch.compile, '}on ${gpu.name}, `;
    return {
      ...worst,
      direction,
      figures: own.flatMap(({ figures }) => figures),
      severity: named && isCompiled && worst.isFailure ? 'warning' : 'note',
      message: opening + worst.message + others.join(''),
      predicted: hasRun ? undefined : { backend: 'flex', gpu: gpu.name },
    };
  });
}
