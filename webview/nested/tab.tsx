import { layoutTab } from '../layout-tab';
import { NestedView } from './nested-view';

export const nestedTab = layoutTab(
  'nested',
  'Nested offsets',
  ({ picture, finding, callChoice }) => (
    <NestedView
      packings={picture.packings}
      form={picture.backends?.form}
      focus={finding?.evidence.layout}
      callChoice={callChoice}
    />
  ),
);
