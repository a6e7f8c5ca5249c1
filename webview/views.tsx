import { BackendsView } from './backends/backends-view';
import { heatmapTab } from './heatmap/tab';
import { layoutTab } from './layout-tab';
import { mapTab } from './map/map-view';
import { NestedView } from './nested/nested-view';
import { reachTab } from './reach/reach-view';
import { OwnKernels } from './shared-memory/own-kernels';
import { Workgroups } from './shared-memory/workgroups';
import { StridesView } from './strides/strides-view';
import { RunTiles } from './tiles/run-tiles';
import type { View } from './view';

const backendsTab = layoutTab(
  'backends',
  'Backends',
  ({ picture: { backends }, overview: { gpu }, finding, callChoice }) =>
    backends ? (
      <BackendsView
        question={backends}
        gpu={finding ? (finding.predicted?.gpu ?? backends.ranOn) : gpu?.name}
        own={gpu ? [gpu] : []}
        callChoice={callChoice}
      />
    ) : null,
);

const nestedTab = layoutTab('nested', 'Nested offsets', ({ picture, finding, callChoice }) => (
  <NestedView
    packings={picture.packings}
    form={picture.backends?.form}
    focus={finding?.evidence.layout}
    callChoice={callChoice}
  />
));

const stridesTab = layoutTab('strides', 'Strides', ({ picture, finding, callChoice }) => (
  <StridesView tensors={picture.tensors} focus={finding?.evidence.layout} callChoice={callChoice} />
));

const tilingTab: View = {
  id: 'tiling',
  title: 'Tiling',
  isAvailable: ({ tilings }) => tilings.length > 0,
  Component: (props) => <RunTiles {...props} view="tiling" />,
};

const memoryTab: View = {
  id: 'memory',
  title: 'Shared memory',
  isAvailable: ({ tilings }) => tilings.length > 0,
  shows: ({ tiles }) => tiles !== undefined && 'subject' in tiles,
  Component: (props) => (
    <>
      <RunTiles {...props} view="memory" />
      <Workgroups />
    </>
  ),
};

const kernelsTab: View = {
  id: 'kernels',
  title: 'Triton kernels',
  isAvailable: ({ ownKernels }) => ownKernels.length > 0,
  shows: ({ tiles }) => tiles !== undefined && 'ownKernel' in tiles,
  Component: OwnKernels,
};

/** In tab order. */
export const VIEWS: View[] = [
  mapTab,
  heatmapTab,
  reachTab,
  stridesTab,
  nestedTab,
  backendsTab,
  tilingTab,
  memoryTab,
  kernelsTab,
];
