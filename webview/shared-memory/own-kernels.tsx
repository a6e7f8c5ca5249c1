/** The user's own Triton kernels, by the compiler's figures. */
import type { JSX } from 'preact';
import { compilesAlike, type Gpu, GPUS } from '../../extension/model/gpus';
import { occupancyOf } from '../../extension/model/tiles/occupancy';
import { describeConstants } from '../../extension/model/tiles/wording';
import type { OwnKernel } from '../../extension/protocol/tiles';
import { Dropdown } from '../controls';
import { Hatches } from '../hatches';
import { LineLink } from '../line-link';
import { AcrossGpus } from './across-gpus';
import { BufferBar } from './buffer-bar';
import { Residents } from './residents';

interface Props {
  kernels: OwnKernel[];
  at: number;
  onKernel: (at: number) => void;
  custom: Gpu[];
}

export function OwnKernels({ kernels, at, onKernel, custom }: Props): JSX.Element {
  const { name, place, target, configuration, bytes, warps, registers, gpu } = kernels[at];
  const footprint = { bytes, low: bytes, high: bytes, buffers: [{ name, bytes }] };
  const occupancy = gpu && occupancyOf({ warps, sharedBytes: bytes, registers }, gpu);
  const rows = [...custom, ...GPUS].map((each) => ({
    gpu: each,
    bytes,
    basis: `compiled for ${target}`,
    fits: compilesAlike(target, each.target) ? bytes <= each.limits.sharedPerBlock : null,
  }));
  return (
    <section class="layout tile-views">
      <Hatches />
      <div class="toolbar">
        <Dropdown
          label="Call"
          value={at}
          options={kernels.map((each, value) => ({
            value,
            text: `${each.name}: ${describeConstants(each.configuration)}`,
          }))}
          onChange={onKernel}
        />
      </div>
      <p>
        The compiler's own figure for {target}, with {describeConstants(configuration)}.{' '}
        {place?.file && <LineLink place={place} />}
      </p>
      {gpu && <BufferBar {...{ footprint }} limit={gpu.limits.sharedPerBlock} owner={gpu.name} />}
      {gpu && occupancy?.blocks ? <Residents fit={{ footprint, occupancy }} gpu={gpu} /> : null}
      <AcrossGpus title="This figure on each GPU" rows={rows} current={gpu} />
      <p class="remark">? marks a target for which the compiler may need more or less.</p>
    </section>
  );
}
