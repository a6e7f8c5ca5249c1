/** The user's own Triton kernels, by the compiler's figures. */
import type { JSX } from 'preact';
import { compilesAlike, type Gpu } from '../../extension/model/gpus';
import { occupancyOf } from '../../extension/model/tiles/occupancy';
import { describeConstants } from '../../extension/text/tiles/describe';
import { Dropdown, indexOptions, setterFor } from '../controls';
import { Hatches } from '../hatches';
import { LineLink } from '../links';
import type { ViewProps } from '../view';
import { FigureAcrossGpus } from './across-gpus';
import { BlocksPerSm } from './blocks-per-sm';
import { BufferBar, singleBuffer } from './buffer-bar';

export function OwnKernels({ overview, gpus, selection, select }: ViewProps): JSX.Element {
  const [kernels, at] = [overview.ownKernels, selection.ownKernel];
  const { name, place, target, configuration, bytes, warps, registers, gpu } = kernels[at];
  const footprint = singleBuffer(name, bytes);
  const occupancy = gpu && occupancyOf({ warps, sharedBytes: bytes, registers }, gpu);
  const fitsOn = (other: Gpu): boolean | null =>
    compilesAlike(target, other.target) ? bytes <= other.limits.sharedPerBlock : null;
  return (
    <section class="layout tile-views">
      <Hatches />
      <div class="toolbar">
        <Dropdown
          label="Call"
          value={at}
          options={indexOptions(
            kernels,
            (each) => `${each.name}: ${describeConstants(each.configuration)}`,
          )}
          onChange={setterFor(selection, select)('ownKernel')}
        />
      </div>
      <p>
        The compiler's own figure for {target}, with {describeConstants(configuration)}.{' '}
        {place?.file && <LineLink place={place} />}
      </p>
      {gpu && (
        <BufferBar footprint={footprint} limit={gpu.limits.sharedPerBlock} owner={gpu.name} />
      )}
      {gpu && occupancy?.blocks ? (
        <BlocksPerSm bytes={bytes} occupancy={occupancy} gpu={gpu} />
      ) : null}
      <FigureAcrossGpus
        bytes={bytes}
        basis={`compiled for ${target}`}
        custom={gpus.custom}
        fitsOn={fitsOn}
        current={gpu}
      />
    </section>
  );
}
