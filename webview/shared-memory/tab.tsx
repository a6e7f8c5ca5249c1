import { RunTiles } from '../tiles/run-tiles';
import type { View } from '../view';
import { Workgroups } from './workgroups';

export const memoryTab: View = {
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
