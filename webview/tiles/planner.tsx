/** The tile views with no run behind them. */
import type { ComponentChildren, JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Gpu } from '../../extension/model/gpus';
import type { Direction } from '../../extension/model/tiles/types';
import type { GpuChoices, TileSubject } from '../../extension/protocol/tiles';
import type { Content } from '../../extension/protocol/webview-messages';
import { LineLink } from '../links';
import { Workgroups } from '../shared-memory/workgroups';
import { Tabs } from '../tabs';
import { stateFor } from './state';
import { TILE_TABS, type TileView, TileViews } from './tile-views';

export function Planner({ subject, gpus }: Content & { type: 'tiles' }): JSX.Element {
  return (
    <>
      {subject.place && (
        <p>
          {subject.title} at <LineLink place={subject.place} />, as read from its source. Its dtype,
          head dim and captured tensors are assumed: set them here, or check the script.
        </p>
      )}
      <TileTabs subject={subject} gpu={subject.gpu ?? gpus.local} gpus={gpus}>
        <Workgroups />
      </TileTabs>
    </>
  );
}

interface Props {
  subject: TileSubject;
  gpu?: Gpu;
  direction?: Direction;
  gpus: GpuChoices;
  remark?: string;
  /** Shown under the shared-memory view. */
  children?: ComponentChildren;
}

export function TileTabs({ subject, gpu, direction, gpus, remark, children }: Props): JSX.Element {
  const [view, setView] = useState<TileView>('memory');
  const [state, setState] = useState(stateFor(subject, gpu, direction));
  return (
    <Tabs value={view} tabs={[...TILE_TABS]} onChange={setView}>
      {remark && <p class="remark">{remark}</p>}
      <TileViews view={view} state={state} gpus={gpus} onChange={setState} />
      {view === 'memory' && children}
    </Tabs>
  );
}
