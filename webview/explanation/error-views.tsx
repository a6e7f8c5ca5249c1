/** The usual views, drawn from an error's numbers. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Gpu } from '../../extension/model/gpus';
import type { ErrorView } from '../../extension/protocol/explanation';
import type { GpuChoices } from '../../extension/protocol/tiles';
import { BackendsView } from '../backends/backends-view';
import { optionsOf } from '../controls';
import { Hatches } from '../hatches';
import { NestedView } from '../nested/nested-view';
import { FigureAcrossGpus } from '../shared-memory/across-gpus';
import { BufferBar, singleBuffer } from '../shared-memory/buffer-bar';
import { StridesView } from '../strides/strides-view';
import { Tabs } from '../tabs';
import { TileTabs } from '../tiles/planner';

interface Props<Kind extends ErrorView['kind'] = ErrorView['kind']> {
  view: Extract<ErrorView, { kind: Kind }>;
  gpus: GpuChoices;
}

const TITLES: Record<ErrorView['kind'], string> = {
  strides: 'Strides',
  nested: 'Nested offsets',
  backends: 'Backends',
  tiles: 'Tiles',
  overflow: 'Shared memory',
};

export function ErrorViews({ views, gpus }: { views: ErrorView[]; gpus: GpuChoices }): JSX.Element {
  const [kind, setKind] = useState(views[0].kind);
  const view = views.find((each) => each.kind === kind) ?? views[0];
  const tabs = optionsOf(
    views.map((each) => each.kind),
    (each) => TITLES[each],
  );
  return (
    <Tabs value={kind} tabs={tabs} onChange={setKind}>
      {view.kind === 'tiles' ? (
        <TileTabs
          subject={view.subject}
          gpu={view.subject.gpu}
          direction={view.direction}
          gpus={gpus}
          remark={view.remark}
        />
      ) : (
        <section class="layout tile-views">
          <p class="remark">{view.remark}</p>
          <View view={view} gpus={gpus} />
        </section>
      )}
    </Tabs>
  );
}

function View({ view, gpus }: Props<Exclude<ErrorView['kind'], 'tiles'>>): JSX.Element {
  const callChoice = <></>;
  switch (view.kind) {
    case 'strides':
      return <StridesView tensors={view.tensors} focus={view.focus} callChoice={callChoice} />;
    case 'nested':
      return <NestedView packings={view.packings} callChoice={callChoice} />;
    case 'backends': {
      const own = [...gpus.custom, ...(view.gpu ? [view.gpu] : [])];
      return (
        <BackendsView
          own={own}
          callChoice={callChoice}
          question={view.question}
          gpu={view.question.ranOn}
        />
      );
    }
    case 'overflow':
      return <Overflow view={view} gpus={gpus} />;
  }
}

function Overflow({ view: { bytes, limit }, gpus }: Props<'overflow'>): JSX.Element {
  const fitsOn = (gpu: Gpu): false | null => (gpu.limits.sharedPerBlock === limit ? false : null);
  return (
    <>
      <Hatches />
      <BufferBar footprint={singleBuffer('the kernel', bytes)} limit={limit} owner="the GPU" />
      <FigureAcrossGpus bytes={bytes} basis="from the error" custom={gpus.custom} fitsOn={fitsOn} />
    </>
  );
}
