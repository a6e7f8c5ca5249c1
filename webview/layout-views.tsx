/** Picks a call, and shows its strides, its offsets or its backends. */
import type { JSX } from 'preact';
import type { Overview } from '../extension/protocol/heatmap';
import type { LayoutView } from '../extension/protocol/layouts';
import type { Finding, Report } from '../extension/protocol/report';
import { BackendsView } from './backends/backends-view';
import { Dropdown } from './controls';
import { NestedView } from './nested/nested-view';
import { usePicture } from './pictures';
import { StridesView } from './strides/strides-view';

interface Props {
  report: Report;
  overview: Overview;
  view: LayoutView;
  id: number | undefined;
  /** The one that the user last asked to see. */
  finding: Finding | undefined;
  onLayout: (id: number) => void;
}

export function LayoutViews({ report, overview, view, id, finding, onLayout }: Props): JSX.Element {
  const layouts = overview.layouts.filter(({ views }) => views.includes(view));
  const current = layouts.find((each) => each.id === id) ?? layouts[0];
  const { request, picture, failure, isLoading } = usePicture('layout', { layout: current.id });
  const about = [finding, ...report.findings].find(
    (each) => each?.evidence.layout?.id === request?.layout && each?.evidence.layout?.view === view,
  );
  const focus = about?.evidence.layout;
  const key = `${request?.layout ?? ''} ${about ? report.findings.indexOf(about) : ''}`;
  const callChoice = (
    <Dropdown
      label="Call"
      value={current.id}
      options={layouts.map((each) => {
        const { module, name, line } = report.calls[each.site];
        const code = report.findings.find(({ evidence }) => evidence.layout?.id === each.id)?.code;
        const text = `Step ${each.step}${code ? `: ${code}` : ''} (${module ?? name}, line ${line})`;
        return { value: each.id, text };
      })}
      onChange={onLayout}
    />
  );
  const shared = { key, focus, callChoice };
  return (
    <section class={isLoading ? 'layout stale' : 'layout'} aria-busy={isLoading}>
      {failure && <p class="remark">{failure}</p>}
      {picture && view === 'strides' && <StridesView {...shared} tensors={picture.tensors} />}
      {picture && view === 'nested' && picture.packings.length > 0 && (
        <NestedView {...shared} packings={picture.packings} form={picture.backends?.form} />
      )}
      {picture?.backends && view === 'backends' && (
        <BackendsView
          {...{ key, callChoice }}
          question={picture.backends}
          gpu={about ? (about.predicted?.gpu ?? picture.backends.ranOn) : overview.gpu?.name}
          own={overview.gpu ? [overview.gpu] : []}
        />
      )}
    </section>
  );
}
