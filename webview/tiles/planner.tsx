/** The tile views with no run behind them. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { GpuChoices, TileSubject } from '../../extension/protocol/tiles';
import { LineLink } from '../line-link';
import { Workgroups } from '../shared-memory/workgroups';
import { Tabs } from '../tabs';
import { stateFor } from './state';
import { TILE_TABS, type TileView, TileViews } from './tile-views';

export function Planner({
  subject,
  gpus,
}: {
  subject: TileSubject;
  gpus: GpuChoices;
}): JSX.Element {
  const [view, setView] = useState<TileView>('memory');
  const [state, setState] = useState(stateFor(subject, subject.gpu ?? gpus.local));
  return (
    <>
      {subject.place && (
        <p>
          {subject.title} at <LineLink place={subject.place} />, as read from its source. Its dtype,
          head dim and captured tensors are assumed: set them here, or check the script.
        </p>
      )}
      <Tabs value={view} tabs={[...TILE_TABS]} onChange={setView}>
        <TileViews {...{ view, state, gpus }} onChange={setState} />
        {view === 'memory' && <Workgroups />}
      </Tabs>
    </>
  );
}
