import type { JSX } from 'preact';
import type { ViewProps } from '../view';
import { type TileView, TileViews } from './tile-views';

/** A tile view of the calls that a run has shown. */
export function RunTiles(props: ViewProps & { view: TileView }): JSX.Element | null {
  const { view, overview, gpus, selection, select } = props;
  const [{ calls, tilings }, { tiles }] = [overview, selection];
  if (!tiles) return null;
  const kept = calls.find(({ call }) => call === tiles.subject.kept);
  return (
    <TileViews
      view={view}
      state={tiles}
      gpus={gpus}
      subjects={tilings}
      kept={kept}
      onChange={(state) => {
        select({ tiles: state });
      }}
      onOpen={(region) => {
        select({ view: 'heatmap', picture: 'matrix', call: kept, region });
      }}
    />
  );
}
