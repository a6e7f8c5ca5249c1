import { layoutTab } from '../layout-tab';
import { BackendsView } from './backends-view';

export const backendsTab = layoutTab(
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
