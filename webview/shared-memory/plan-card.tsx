import type { JSX } from 'preact';
import type { TilePlan, TileQuestion } from '../../extension/model/tiles/plan';
import {
  describeNeed,
  describeOpposite,
  describeOutcome,
  describeTiles,
  formatOptions,
  KERNEL_NAMES,
} from '../../extension/text/tiles/describe';
import { describeFallback } from '../../extension/text/tiles/finding';
import { Copy } from './copy';

const ACCENTS: Record<TilePlan['outcome'], string> = {
  fits: 'clean',
  borderline: 'warning',
  overflows: 'error',
  refused: 'error',
  unknown: 'note',
};

interface Props {
  question: TileQuestion;
  plan: TilePlan;
  isBrief: boolean;
}

export function PlanCard({ question, plan, isBrief }: Props): JSX.Element {
  const { kernel, direction, gpu, call } = question;
  const { outcome, fit, fallback, refusal } = plan;
  const other = isBrief ? undefined : describeOpposite(question);
  const hasOptions = kernel === 'flex' && Object.keys(call.options).length > 0;
  return (
    <div class={`card plan ${fallback?.fits ? 'warning' : ACCENTS[outcome]}`} role="status">
      <h2>
        On {gpu.name}, {KERNEL_NAMES[kernel]}'s {direction} {describeOutcome(plan)}
      </h2>
      {refusal && (
        <p>
          {refusal.rule} {refusal.fix}
        </p>
      )}
      {fit && !isBrief && (
        <p>
          Its {describeTiles(fit.tiles)} {refusal && 'would '}need {describeNeed(fit, gpu)}.{' '}
          {fallback && describeFallback(fallback)}
        </p>
      )}
      {other && <p>{other}</p>}
      {hasOptions && !isBrief && <Copy text={formatOptions(call.options)} />}
    </div>
  );
}
