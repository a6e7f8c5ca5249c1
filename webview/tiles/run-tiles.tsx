import type { JSX } from 'preact';
import type { ViewProps } from '../view';
import { type TileView, TileViews } from './tile-views';

/** A tile view of the calls that a run has shown. */
export function RunTiles({
  view,
  overview: { calls, tilings },
  gpus,
  selection: { tiles },
  select,
}: ViewProps & { view: TileView }): JSX.Element | null {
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
        select({ view: 'heatmap', call: kept, region });
      }}
    />
  );
}
