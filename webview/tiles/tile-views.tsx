/** The controls that the tiling and shared-memory views share, above one of the two. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { planTiles } from '../../extension/model/tiles/plan';
import type { KeptCall } from '../../extension/protocol/heatmap';
import type { GpuChoices, TileSubject } from '../../extension/protocol/tiles';
import { Dropdown, indexOptions } from '../controls';
import { Hatches } from '../hatches';
import type { Region } from '../matrix/viewport';
import { Remarks } from '../remarks';
import { MemoryView } from '../shared-memory/memory-view';
import { PlanCard } from '../shared-memory/plan-card';
import { TilingView } from '../tiling/tiling-view';
import { CallControls } from './call-controls';
import { gpusFor, questionOf, stateFor, type TileState } from './state';
import { TileControls } from './tile-controls';

export const TILE_TABS = [
  { value: 'tiling', text: 'Tiling' },
  { value: 'memory', text: 'Shared memory' },
] as const;
export type TileView = (typeof TILE_TABS)[number]['value'];

interface Props {
  view: TileView;
  state: TileState;
  onChange: (state: TileState) => void;
  gpus: GpuChoices;
  subjects?: TileSubject[];
  /** The subject's call, if its tensors were kept. */
  kept?: KeptCall;
  onOpen?: (region: Region) => void;
}

export function TileViews(props: Props): JSX.Element {
  const { view, state, onChange, subjects = [], kept, onOpen } = props;
  const { subject, kernel, direction } = state;
  const question = useMemo(() => questionOf(state), [state]);
  const plan = useMemo(() => planTiles(question), [question]);
  const shared = { state, onChange, question, plan, gpus: gpusFor(state, props.gpus) };
  return (
    <section class="layout tile-views">
      <Hatches />
      {subjects.length > 1 && (
        <div class="toolbar">
          <Dropdown
            label="Call"
            value={subjects.indexOf(subject)}
            options={indexOptions(subjects, ({ title }) => title)}
            onChange={(at) => {
              onChange(stateFor(subjects[at], state.gpu, direction));
            }}
          />
        </div>
      )}
      <CallControls {...shared} local={props.gpus.local} isAssumed={subjects.length === 0} />
      {kernel === 'flex' && <TileControls {...shared} />}
      <PlanCard question={question} plan={plan} isBrief={view === 'tiling'} />
      {view === 'memory' ? (
        <MemoryView {...shared} />
      ) : (
        plan.fit && <TilingView {...shared} kept={kept} onOpen={onOpen} tiles={plan.fit.tiles} />
      )}
      <Remarks of={[...plan.remarks, ...subject.remarks]} />
    </section>
  );
}
