/** Which inputs of a model reach which predictions, with the cells that must be empty marked. */
import { scaleLog } from 'd3-scale';
import type { JSX } from 'preact';
import { counted, formatError } from '../../extension/model/format';
import type { Reach } from '../../extension/protocol/report';
import { LineLink } from '../links';
import type { View, ViewProps } from '../view';

const CELL = 18;
const MARGIN = 46;
const DECADES = 4;
const FAINTEST = 0.25;

export const reachTab: View = {
  id: 'reach',
  title: 'Dependence',
  isAvailable: (_, { findings }) => findings.some(({ evidence }) => evidence.reach),
  // Where an experiment is only a finding's evidence, the call that causes it comes first.
  shows: ({ reach, call }) => reach !== undefined && call === undefined,
  Component: ReachView,
};

function ReachView({ report, selection }: ViewProps): JSX.Element | null {
  const reach = [selection.finding, ...report.findings].find((each) => each?.evidence.reach)
    ?.evidence.reach;
  if (!reach) return null;
  const { sample, layer, changes, forbidden, limit } = reach;
  const leaks = changes.flatMap((row, at) =>
    row.filter((change, column) => change > limit && forbidden[at]?.[column]),
  );
  const noun = sample === undefined ? 'sample' : 'position';
  return (
    <figure class="reach">
      <figcaption>
        Each column is one run of the model, with that {noun}
        {sample !== undefined && ` of sample ${sample}`} changed. Of the cells that must stay empty,{' '}
        {leaks.length} moved.
        {layer && (
          <>
            {' '}
            The change first crosses over in {layer.operation}, in <code>{layer.module}</code>
            {layer.file && layer.line && (
              <>
                , at <LineLink place={{ file: layer.file, line: layer.line }} />
              </>
            )}
            .
          </>
        )}
      </figcaption>
      <Cells reach={reach} noun={noun} />
      <ul class="legend">
        <Key
          kind="leak"
          text={`Moved, and must not${leaks.length > 0 ? `: by up to ${formatError(Math.max(...leaks))}` : ''}`}
        />
        <Key kind="allowed" text="Moved, as it may" />
        <Key kind="held" text="Must not move, and did not" />
      </ul>
    </figure>
  );
}

type Kind = 'leak' | 'allowed' | 'held' | 'still';

function Cell({
  kind,
  x = 0,
  y = 0,
  strength = 1,
}: {
  kind: Kind;
  x?: number;
  y?: number;
  strength?: number;
}): JSX.Element {
  const size = CELL - 1;
  return (
    <>
      <rect class={kind} x={x} y={y} width={size} height={size} fill-opacity={strength} />
      {(kind === 'leak' || kind === 'held') && (
        <path class={`mark ${kind}`} d={`M${x + 4} ${y + size - 4}l${size - 8} ${8 - size}`} />
      )}
    </>
  );
}

function Key({ kind, text }: { kind: Kind; text: string }): JSX.Element {
  return (
    <li>
      <svg width={CELL} height={CELL} aria-hidden="true">
        <Cell kind={kind} />
      </svg>
      {text}
    </li>
  );
}

function Cells({ reach, noun }: { reach: Reach; noun: string }): JSX.Element {
  const { inputs, outputs, changes, forbidden, limit } = reach;
  const largest = Math.max(limit, Number.MIN_VALUE, ...changes.flat());
  const strength = scaleLog([largest / 10 ** DECADES, largest], [FAINTEST, 1]).clamp(true);
  const [width, height] = [inputs, outputs].map(({ length }) => length * CELL);
  const labelled = (values: number[]): [number, number][] =>
    [...values.entries()].filter(([at]) => at % (values.some((each) => each > 99) ? 2 : 1) === 0);
  return (
    <svg
      class="cells"
      viewBox={`${-MARGIN - 10} ${-MARGIN} ${Math.max(width, 120) + MARGIN + 20} ${Math.max(height, 130) + MARGIN + 4}`}
      width={Math.max(width, 120) + MARGIN + 20}
      role="img"
      aria-label={`${counted(inputs.length, 'input')} by ${counted(outputs.length, 'prediction')}`}
    >
      <text class="axis" y={-26}>
        changed {noun} →
      </text>
      <text class="axis" transform="translate(-42 0) rotate(-90)" text-anchor="end">
        ← predictions by {noun}
      </text>
      {labelled(inputs).map(([at, value]) => (
        <text x={(at + 0.5) * CELL} y={-6} text-anchor="middle">
          {value}
        </text>
      ))}
      {outputs.map((value, at) => (
        <text x={-5} y={(at + 0.7) * CELL} text-anchor="end">
          {value}
        </text>
      ))}
      {changes.flatMap((row, y) =>
        row.map((change, x) => {
          const [hasMoved, isForbidden] = [change > limit, forbidden[y]?.[x]];
          const kinds: Kind[] = hasMoved ? ['allowed', 'leak'] : ['still', 'held'];
          return (
            <g>
              <title>{`Changing ${noun} ${inputs[x]} moves the prediction of ${noun} ${outputs[y]} by ${formatError(change)}`}</title>
              <Cell
                kind={kinds[isForbidden ? 1 : 0]}
                x={x * CELL}
                y={y * CELL}
                strength={hasMoved ? strength(change) : 1}
              />
            </g>
          );
        }),
      )}
    </svg>
  );
}
