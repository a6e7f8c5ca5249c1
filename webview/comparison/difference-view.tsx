import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { describeHead, type HeadIndex } from '../../extension/model/heads';
import type { ComparedRuns, Difference, DrawnTensor } from '../../extension/protocol/comparison';
import { describeSite } from '../../extension/text/comparison';
import { TENSOR_NAMES } from '../../extension/text/names';
import { Dropdown, indexOptions, LogCheckbox, optionsOf, Radios, rangeOptions } from '../controls';
import type { Layer } from '../heatmap/cells';
import { Heatmap } from '../heatmap/heatmap';
import { usePicture } from '../pictures';
import { Remarks } from '../remarks';
import { matrixOf } from './difference';

const LAYER_NAMES: Record<Layer, string> = { measured: 'A', replayed: 'B', error: 'A − B' };
const LAYERS = ['error', 'measured', 'replayed'] as const;

const nameOf = (tensor: DrawnTensor): string => TENSOR_NAMES[tensor].replace(/^the /, '');

interface Props extends Omit<ComparedRuns, 'patterns'> {
  /** An index into `drawn`. */
  at: number;
  opening: Difference | undefined;
  onPair: (at: number) => void;
}

export function DifferenceView({ comparison, drawn, at, opening, onPair }: Props): JSX.Element {
  const { runs, sites } = comparison;
  const { calls, tensors, heads, headsPerSample } = drawn[at];
  const [chosenTensor, setTensor] = useState<DrawnTensor>(opening?.tensor ?? 'out');
  const [chosenHead, setHead] = useState(
    (opening?.sample ?? 0) * headsPerSample + (opening?.head ?? 0),
  );
  const [layer, setLayer] = useState<Layer>('error');
  const [isLog, setIsLog] = useState(false);

  const last = heads.first + heads.count - 1;
  const flat = Math.max(heads.first, Math.min(last, chosenHead));
  const gridAt = (index: number): HeadIndex => ({
    sample: Math.floor(index / headsPerSample),
    head: index % headsPerSample,
  });
  const { sample, head } = gridAt(flat);
  const tensor = tensors.includes(chosenTensor) ? chosenTensor : tensors[0];
  const { picture, failure, isLoading } = usePicture('difference', {
    captures: [runs[0].capture, runs[1].capture],
    calls,
    tensor,
    head: flat,
  });
  // While the next picture loads, the previous one stays.
  const drawnTensor = picture?.request.tensor ?? tensor;
  const matrix = useMemo(() => picture && matrixOf(picture), [picture]);
  const values = matrix?.layers[layer];

  return (
    <section aria-label="Difference" aria-busy={isLoading}>
      <div class="toolbar">
        <Dropdown
          label="Call"
          value={at}
          options={indexOptions(
            drawn,
            ({ step, site, calls: [call] }) =>
              `Step ${step}, ${describeSite(sites[site].sides[0])} (call ${call})`,
          )}
          onChange={onPair}
        />
        <Dropdown
          label="Tensor"
          value={tensor}
          options={optionsOf(tensors, nameOf)}
          onChange={setTensor}
        />
        <Dropdown
          label="Sample"
          value={sample}
          options={rangeOptions(
            Math.floor(heads.first / headsPerSample),
            Math.floor(last / headsPerSample),
          )}
          onChange={(value) => {
            setHead(value * headsPerSample + head);
          }}
        />
        <Dropdown
          label="Head"
          value={head}
          options={rangeOptions(
            Math.max(0, heads.first - sample * headsPerSample),
            Math.min(headsPerSample - 1, last - sample * headsPerSample),
          )}
          onChange={(value) => {
            setHead(sample * headsPerSample + value);
          }}
        />
        <Radios
          label="Show"
          value={layer}
          options={optionsOf(LAYERS, (each) => LAYER_NAMES[each])}
          onChange={setLayer}
        />
        <LogCheckbox checked={isLog} onChange={setIsLog} />
        {isLoading && <vscode-progress-ring aria-label="Reading" />}
      </div>
      {failure && <p class="card warning">{failure}</p>}
      {picture && (
        <div class={isLoading ? 'stale' : ''}>
          <p class="caption" role="status">
            In {describeHead(gridAt(picture.request.head), undefined)}, {TENSOR_NAMES[drawnTensor]}{' '}
            {picture.caption}
          </p>
          {matrix && values && (
            <Heatmap
              matrix={matrix}
              layer={layer}
              values={values}
              isLog={isLog}
              name={nameOf(drawnTensor)}
              layerNames={LAYER_NAMES}
              rowsAre={['k', 'v', 'dk', 'dv'].includes(drawnTensor) ? 'key' : 'query'}
              columnsAre={
                drawnTensor === 'mask' || drawnTensor === 'dbias' ? 'key' : 'head dimension'
              }
            />
          )}
          <Remarks of={picture.remarks} />
        </div>
      )}
    </section>
  );
}
