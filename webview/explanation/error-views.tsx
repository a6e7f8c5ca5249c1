/** The usual views, drawn from an error's numbers. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { GPUS } from '../../extension/model/gpus';
import type { ErrorView } from '../../extension/protocol/explanation';
import type { GpuChoices } from '../../extension/protocol/tiles';
import { BackendsView } from '../backends/backends-view';
import { Hatches } from '../hatches';
import { NestedView } from '../nested/nested-view';
import { AcrossGpus } from '../shared-memory/across-gpus';
import { BufferBar } from '../shared-memory/buffer-bar';
import { StridesView } from '../strides/strides-view';
import { Tabs } from '../tabs';
import { stateFor } from '../tiles/state';
import { TILE_TABS, type TileView, TileViews } from '../tiles/tile-views';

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
  const tabs = views.map((each) => ({ value: each.kind, text: TITLES[each.kind] }));
  return (
    <Tabs value={kind} tabs={tabs} onChange={setKind}>
      {view.kind === 'tiles' ? (
        <Tiles {...{ view, gpus }} />
      ) : (
        <section class="layout tile-views">
          <p class="remark">{view.remark}</p>
          <View {...{ view, gpus }} />
        </section>
      )}
    </Tabs>
  );
}

function View({ view, gpus }: Props<Exclude<ErrorView['kind'], 'tiles'>>): JSX.Element {
  const callChoice = <></>;
  switch (view.kind) {
    case 'strides':
      return <StridesView {...{ ...view, callChoice }} />;
    case 'nested':
      return <NestedView {...{ ...view, callChoice }} form={undefined} focus={undefined} />;
    case 'backends': {
      const own = [...gpus.custom, ...(view.gpu ? [view.gpu] : [])];
      return (
        <BackendsView {...{ own, callChoice }} question={view.question} gpu={view.question.ranOn} />
      );
    }
    case 'overflow':
      return <Overflow {...{ view, gpus }} />;
  }
}

function Tiles({ view: { subject, direction, remark }, gpus }: Props<'tiles'>): JSX.Element {
  const [view, setView] = useState<TileView>('memory');
  const [state, setState] = useState(stateFor(subject, subject.gpu, direction));
  return (
    <Tabs value={view} tabs={[...TILE_TABS]} onChange={setView}>
      <p class="remark">{remark}</p>
      <TileViews {...{ view, state, gpus }} onChange={setState} />
    </Tabs>
  );
}

function Overflow({ view: { bytes, limit }, gpus }: Props<'overflow'>): JSX.Element {
  const footprint = { bytes, low: bytes, high: bytes, buffers: [{ name: 'the kernel', bytes }] };
  const rows = [...gpus.custom, ...GPUS].map((gpu) => ({
    gpu,
    bytes,
    basis: 'from the error',
    fits: gpu.limits.sharedPerBlock === limit ? false : null,
  }));
  return (
    <>
      <Hatches />
      <BufferBar {...{ footprint, limit }} owner="the GPU" />
      <AcrossGpus title="This figure on each GPU" rows={rows} />
      <p class="remark">? marks a target for which the compiler may need more or less.</p>
    </>
  );
}
