import type { JSX } from 'preact';
import type { TilePlan, TileQuestion } from '../../extension/model/tiles/plan';
import {
  describeNeed,
  describeOpposite,
  describeOutcomes,
  describeTiles,
  formatOptions,
  KERNEL_NAMES,
  troubleOpposite,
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

const WORST_FIRST = ['error', 'warning', 'note', 'clean'];

function accentOf({ outcome, fallback }: TilePlan): string {
  return fallback?.fits ? 'warning' : ACCENTS[outcome];
}

interface Props {
  question: TileQuestion;
  plan: TilePlan;
  isBrief: boolean;
}

export function PlanCard({ question, plan, isBrief }: Props): JSX.Element {
  const { kernel, direction, gpu, call } = question;
  const { fit, fallback, refusal } = plan;
  const other = isBrief ? undefined : describeOpposite(question);
  const accents = [plan, troubleOpposite(question)].map((each) => each && accentOf(each));
  const accent = WORST_FIRST.find((each) => accents.includes(each)) ?? 'note';
  const options = formatOptions(call.options);
  const hasOptions = kernel === 'flex' && Object.keys(call.options).length > 0;
  return (
    <div class={`card plan ${accent}`} role="status">
      <h2>
        On {gpu.name}, {KERNEL_NAMES[kernel]}'s {direction} {describeOutcomes(question)}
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
      {/* Only options that work are offered for pasting. */}
      {hasOptions &&
        !isBrief &&
        (accent === 'clean' ? (
          <Copy text={options} />
        ) : (
          <p>
            With <code>{options}</code>
          </p>
        ))}
    </div>
  );
}
