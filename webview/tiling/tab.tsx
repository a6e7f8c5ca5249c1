import { RunTiles } from '../tiles/run-tiles';
import type { View } from '../view';

export const tilingTab: View = {
  id: 'tiling',
  title: 'Tiling',
  isAvailable: ({ tilings }) => tilings.length > 0,
  Component: (props) => <RunTiles {...props} view="tiling" />,
};
