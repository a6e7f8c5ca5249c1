/** The blocks that share one multiprocessor. */
import type { JSX } from 'preact';
import { grouped } from '../../extension/model/format';
import type { Gpu } from '../../extension/model/gpus';
import type { Limiter, Occupancy } from '../../extension/model/tiles/occupancy';
import { describeOccupancy } from '../../extension/text/tiles/describe';

interface Props {
  bytes: number;
  occupancy: Occupancy;
  gpu: Gpu;
}

export function BlocksPerSm({ bytes, occupancy, gpu }: Props): JSX.Element {
  const { blocks, allowedBy, limitedBy } = occupancy;
  const { sharedPerSm, sharedReserved } = gpu.limits;
  const share = Math.min(1 / blocks, (bytes + sharedReserved) / sharedPerSm);
  return (
    <figure class="residents">
      <h2>Blocks per SM</h2>
      <div class="sm" role="img" aria-label={`${blocks} in ${grouped(sharedPerSm)} bytes`}>
        {Array.from({ length: blocks }, (_, at) => (
          <span style={{ width: `${100 * share}%` }}>{blocks <= 8 && `block ${at + 1}`}</span>
        ))}
      </div>
      <figcaption>
        An SM has {grouped(sharedPerSm)} bytes, and runs {describeOccupancy(occupancy)}.{' '}
        <span class="quiet">
          Each limit alone allows:{' '}
          {(Object.entries(allowedBy) as [Limiter, number][]).map(([name, count], at) => (
            <>
              {at > 0 && ', '}
              <span class={limitedBy.includes(name) ? 'binding' : undefined}>
                {name} {count}
              </span>
            </>
          ))}
          .
        </span>
      </figcaption>
    </figure>
  );
}
