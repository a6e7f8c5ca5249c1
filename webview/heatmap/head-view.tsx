/** Picks a head of a call, and shows its gradients or its attention matrix. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { describeOutcome, describeSite } from '../../extension/text/summary';
import { Dropdown, indexOptions, Radios, rangeOptions, setterFor } from '../controls';
import { MatrixView } from '../matrix/matrix-view';
import type { ViewProps } from '../view';
import { GradientView } from './gradient-view';

export function HeadView(props: ViewProps & { call: KeptCall }): JSX.Element {
  const { report, call, select } = props;
  const { calls } = props.overview;
  const { finding, region } = props.selection;
  // A choice belongs to its call: another call opens on its own worst head.
  const [choice, setChoice] = useState({
    call,
    ...call.worst,
    ...(region && { sample: region.sample, head: region.head }),
  });
  const selection = choice.call === call ? choice : { call, ...call.worst };
  const { sample, head, role } = selection;
  // A predicted fault or a wrong mask shows in the attention weights, not in the gradients.
  const isInWeights =
    finding?.predicted ?? (finding?.evidence.tensor === 'mask' && call.state !== 'wrong');
  const [chosenView, setView] = useState((region ?? isInWeights) ? 'matrix' : 'gradients');
  const hasResults = call.hasBackward || report.kernel !== undefined;
  const view = hasResults ? chosenView : 'matrix';
  const request = { call: call.call, sample, head };
  const choose = setterFor(selection, setChoice);

  return (
    <section aria-label="Heatmap">
      <div class="toolbar">
        {!report.replayed && !report.kernel && (
          <Dropdown
            label="Call"
            value={calls.indexOf(call)}
            options={indexOptions(
              calls,
              (kept) =>
                `Step ${kept.step}: ${describeOutcome(kept, report)} (${describeSite(report.calls[kept.site])})`,
            )}
            onChange={(index) => {
              select({ call: calls[index] });
            }}
          />
        )}
        <Dropdown
          label="Sample"
          value={sample}
          options={rangeOptions(0, call.samples - 1, call.cutAt?.sample)}
          onChange={choose('sample')}
        />
        <Dropdown
          label="Head"
          value={head}
          options={rangeOptions(0, call.heads - 1, call.cutAt?.head)}
          onChange={choose('head')}
        />
        <Radios
          label="View"
          value={view}
          options={[
            {
              value: 'gradients',
              text: report.kernel ? 'Results' : 'Gradients',
              disabled: !hasResults,
            },
            { value: 'matrix', text: 'Attention matrix' },
          ]}
          onChange={setView}
        />
      </div>
      {view === 'matrix' ? (
        <MatrixView
          call={call}
          request={request}
          region={region?.call === call.call ? region : undefined}
        />
      ) : (
        <GradientView
          report={report}
          call={call}
          request={request}
          role={role}
          onRole={choose('role')}
        />
      )}
    </section>
  );
}
