import type { JSX } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type {
  ComparedRuns,
  Difference,
  DifferencePicture,
  DrawnTensor,
} from '../../extension/protocol/comparison';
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

interface Props extends ComparedRuns {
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
  const [sample, head] = [Math.floor(flat / headsPerSample), flat % headsPerSample];
  const tensor = tensors.includes(chosenTensor) ? chosenTensor : tensors[0];
  const { picture, failure, isLoading } = usePicture('difference', {
    captures: [runs[0].capture, runs[1].capture],
    calls,
    tensor,
    head: flat,
  });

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
          <Picture picture={picture} layer={layer} isLog={isLog} headsPerSample={headsPerSample} />
        </div>
      )}
    </section>
  );
}

interface PictureProps {
  picture: DifferencePicture;
  layer: Layer;
  isLog: boolean;
  headsPerSample: number;
}

function Picture({ picture, layer, isLog, headsPerSample }: PictureProps): JSX.Element {
  const { request, caption, remarks } = picture;
  const { tensor, head } = request;
  const matrix = useMemo(() => matrixOf(picture), [picture]);
  const values = matrix.layers[layer];
  const where = `sample ${Math.floor(head / headsPerSample)}, head ${head % headsPerSample}`;
  return (
    <>
      <p class="caption" role="status">
        In {where}, {TENSOR_NAMES[tensor]} {caption}
      </p>
      {values && (
        <Heatmap
          matrix={matrix}
          layer={layer}
          values={values}
          isLog={isLog}
          name={nameOf(tensor)}
          layerNames={LAYER_NAMES}
          rowsAre={['k', 'v', 'dk', 'dv'].includes(tensor) ? 'key' : 'query'}
          columnsAre={tensor === 'mask' || tensor === 'dbias' ? 'key' : 'head dimension'}
        />
      )}
      <Remarks of={remarks} />
    </>
  );
}
