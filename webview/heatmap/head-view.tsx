/** Picks a head of a call, and shows its results or its attention matrix. */
import type { JSX } from 'preact';
import { inScript } from '../../extension/model/heads';
import { GRADIENT_ROLES } from '../../extension/model/roles';
import type { KeptCall } from '../../extension/protocol/heatmap';
import type { ResultName } from '../../extension/protocol/kernel-tests';
import type { Finding } from '../../extension/protocol/report';
import type { HeadPictureKind } from '../../extension/protocol/webview-messages';
import { describeOutcome, describeSite } from '../../extension/text/summary';
import { Dropdown, indexOptions, Radios, rangeOptions } from '../controls';
import { useKept } from '../kept';
import { LineLink } from '../links';
import { MatrixView } from '../matrix/matrix-view';
import type { ViewProps } from '../view';
import { GradientView } from './gradient-view';

export function HeadView(props: ViewProps & { call: KeptCall }): JSX.Element {
  const { report, call, select } = props;
  const { calls } = props.overview;
  const { finding, region, picture } = props.selection;
  // A choice belongs to its call: another call opens on its own worst head.
  const chosen = [region, props.selection.head].find((each) => each?.call === call.call);
  const { sample, head } = chosen ?? call.worst;
  const request = { call: call.call, sample, head };
  const [chosenRole, setRole] = useKept<[number, ResultName] | undefined>('result', undefined);
  const role = chosenRole?.[0] === call.call ? chosenRole[1] : firstRoleOf(call, finding);
  const hasResults = call.hasBackward || call.hasOutput;
  const view = hasResults ? (picture ?? firstPictureOf(call, finding)) : 'matrix';
  const choose = (name: 'sample' | 'head') => (value: number) => {
    const next = { ...request, [name]: value };
    const cell = { site: call.site, head: inScript(next, call.cutAt).head };
    select({ head: next, cell, region: undefined });
  };
  const site = report.calls.at(call.site);
  const isOfScript = !report.replayed && !report.kernel;

  return (
    <section aria-label="Heatmap">
      <div class="toolbar">
        {isOfScript && (
          <Dropdown
            label="Call"
            value={calls.indexOf(call)}
            options={indexOptions(
              calls,
              (kept) =>
                `Step ${kept.step}: ${describeOutcome(kept, report)} (${describeSite(report.calls[kept.site])})`,
            )}
            onChange={(index) => {
              const { site, worst, cutAt } = calls[index];
              select({ call: calls[index], cell: { site, head: inScript(worst, cutAt).head } });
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
        <Radios<HeadPictureKind>
          label="View"
          value={view}
          options={[
            { value: 'gradients', text: 'Results', disabled: !hasResults },
            { value: 'matrix', text: 'Attention matrix' },
          ]}
          onChange={(value) => {
            select({ picture: value });
          }}
        />
        {isOfScript && site?.file && (
          <div class="field field-line">
            <span class="field-label">Line</span>
            <LineLink place={site} />
          </div>
        )}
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
          onRole={(value) => {
            setRole([call.call, value]);
          }}
        />
      )}
    </section>
  );
}

/** A predicted fault or a wrong mask shows in the attention weights, not in the gradients. */
function firstPictureOf(call: KeptCall, finding: Finding | undefined): HeadPictureKind {
  if (finding?.code === 'wrong-output') return 'gradients';
  const isInMask = finding?.evidence.tensor === 'mask' && call.state !== 'wrong';
  const hasGradients = call.hasBackward || call.spot?.tensor === 'out' || call.worst.role === 'out';
  return (finding?.predicted ?? (isInMask || !hasGradients)) ? 'matrix' : 'gradients';
}

function firstRoleOf({ spot, worst }: KeptCall, finding: Finding | undefined): ResultName {
  if (finding?.code === 'wrong-output') return 'out';
  const isThere = spot?.sample === worst.sample && spot.head === worst.head;
  const named = (['out', ...GRADIENT_ROLES] as const).find((each) => each === spot?.tensor);
  return (isThere ? named : undefined) ?? worst.role;
}
