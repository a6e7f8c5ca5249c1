import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { RUN_NAMES } from '../../extension/model/roles';
import type { ComparedRuns, RunComparison } from '../../extension/protocol/comparison';
import { describeNoCause, describeOutputs, describeRun } from '../../extension/text/comparison';
import { Button } from '../controls';
import { send } from '../host';
import { LineLink } from '../links';
import { Causes } from './causes';
import { DifferenceView } from './difference-view';
import { ErrorByLayer, ErrorPatterns } from './error-charts';
import { Sites } from './sites';
import './comparison.css';

export function ComparisonPage({ comparison, drawn, patterns }: ComparedRuns): JSX.Element {
  const { runs, given = [], first, sites, notes } = comparison;
  const differing = drawn.findIndex(({ calls }) => calls.join() === first?.calls.join());
  const [at, setAt] = useState(Math.max(0, differing));
  const isFirstDrawn = differing >= 0 && first?.difference?.from === 'values';
  return (
    <>
      <Outcome comparison={comparison} />
      {first && (
        <Causes first={first} noCause={given.length > 0 ? undefined : describeNoCause(first)} />
      )}
      <ErrorByLayer
        comparison={comparison}
        onChoose={(chosen) => {
          const found = drawn.findIndex(({ calls }) => calls.join() === chosen.join());
          if (found >= 0) setAt(found);
        }}
      />
      <ErrorPatterns patterns={patterns} />
      <section class="runs" aria-label="The two runs">
        <dl>
          {runs.map((run, side) => (
            <div>
              <dt>{RUN_NAMES[side]}</dt>
              <dd title={run.capture}>
                {describeRun(run)}
                <div class="quiet">{run.capture.split(/[\\/]/).at(-1)}</div>
              </dd>
            </div>
          ))}
        </dl>
        <Button
          title="Compare B with A"
          onClick={() => {
            send({ type: 'action', name: 'swap' });
          }}
        >
          Swap
        </Button>
      </section>
      {drawn.length === 0 && sites.length > 0 && (
        <p class="remark">
          There is no heatmap, because no call has values of one shape in both runs.
        </p>
      )}
      {drawn.length > 0 && first?.difference && !isFirstDrawn && (
        <p class="remark">
          The first difference cannot be drawn: the runs did not both keep that tensor in one shape.
          The heatmap shows what they do have.
        </p>
      )}
      {drawn.length > 0 && (
        <DifferenceView
          comparison={comparison}
          drawn={drawn}
          at={at}
          opening={isFirstDrawn ? first.difference : undefined}
          onPair={setAt}
        />
      )}
      <Sites comparison={comparison} />
      <footer>
        {notes.map((note) => (
          <p>{note}</p>
        ))}
      </footer>
    </>
  );
}

function Outcome({ comparison }: { comparison: RunComparison }): JSX.Element {
  const { verdict, title, message, first, sites, unmatched } = comparison;
  const tones = {
    same: unmatched.length > 0 ? 'warning' : 'clean',
    different: 'note',
    unchecked: 'warning',
  };
  return (
    <section class={`card ${tones[verdict]}`} aria-label="Verdict">
      <h1>{title}</h1>
      <p>{[message, ...describeOutputs(comparison)].join(' ')}</p>
      {first && !first.cause && first.changes.length > 0 && (
        <ul class="changes">
          {first.changes.map((change) => (
            <li>{change}</li>
          ))}
        </ul>
      )}
      {first && !first.cause && !first.module && (
        <p class="quiet places">
          {sites[first.site].sides.map((place, side) => (
            <span>
              {RUN_NAMES[side]}: call {first.calls[side]} {place.file && <LineLink place={place} />}
            </span>
          ))}
        </p>
      )}
    </section>
  );
}
