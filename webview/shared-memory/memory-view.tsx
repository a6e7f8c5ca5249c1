/** Where a kernel's shared memory goes, and what else would fit. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { opposite } from '../../extension/model/tiles/plan';
import { troubleOpposite } from '../../extension/text/tiles/describe';
import { setterFor } from '../controls';
import type { TileProps } from '../tiles/state';
import { AcrossGpus, rowsAcross } from './across-gpus';
import { Advice } from './advice';
import { BlocksPerSm } from './blocks-per-sm';
import { BufferBar } from './buffer-bar';
import { FitMap } from './fit-map';

export function MemoryView({ state, onChange, question, plan, gpus }: TileProps): JSX.Element {
  const { fit, tiles, refusal } = plan;
  const { gpu, kernel } = question;
  const set = setterFor(state, onChange);
  const onOptions = setterFor(state.call, set('call'))('options');
  const failing = useMemo(
    () => (plan.outcome === 'fits' ? troubleOpposite(question) && opposite(question) : question),
    [plan, question],
  );
  return (
    <>
      {fit && (
        <figure>
          <h2>Buffers and pipeline stages</h2>
          <BufferBar footprint={fit.footprint} limit={gpu.limits.sharedPerBlock} owner={gpu.name} />
        </figure>
      )}
      {fit && fit.fits !== false && (
        <BlocksPerSm bytes={fit.footprint.bytes} occupancy={fit.occupancy} gpu={gpu} />
      )}
      {failing && <Advice question={failing} onOptions={onOptions} />}
      <div class="pair">
        {kernel === 'flex' &&
          tiles &&
          plan.outcome !== 'unknown' &&
          refusal?.kind !== 'discarded' && (
            <FitMap question={question} tiles={tiles} onOptions={onOptions} />
          )}
        {fit && (
          <AcrossGpus
            title={kernel === 'flex' ? 'These tiles on each GPU' : 'Its own tiles on each GPU'}
            rows={rowsAcross(question, fit.tiles, gpus)}
            current={gpu}
            onGpu={set('gpu')}
          />
        )}
      </div>
    </>
  );
}
