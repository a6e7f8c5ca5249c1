import { layoutTab } from '../layout-tab';
import { StridesView } from './strides-view';

export const stridesTab = layoutTab('strides', 'Strides', ({ picture, finding, callChoice }) => (
  <StridesView tensors={picture.tensors} focus={finding?.evidence.layout} callChoice={callChoice} />
));
