/** One configuration against every GPU's limit. */
import type { JSX } from 'preact';
import { grouped } from '../../extension/model/format';
import { type Gpu, GPUS } from '../../extension/model/gpus';
import { considered } from '../../extension/model/tiles/advice';
import { sameTiles } from '../../extension/model/tiles/fit';
import { planTiles, type TileQuestion } from '../../extension/model/tiles/plan';
import type { Tiles } from '../../extension/model/tiles/types';
import { markOf } from './marks';

export interface GpuRow {
  gpu: Gpu;
  bytes: number;
  fits: boolean | null;
  /** Where the figure comes from. Empty where no such kernel can be built. */
  basis: string;
}

export function rowsAcross(question: TileQuestion, tiles: Tiles, gpus: Gpu[]): GpuRow[] {
  return gpus.flatMap((gpu) => {
    const there = { ...question, gpu };
    const own = planTiles(there);
    const isOwn = question.kernel !== 'flex' || (own.tiles && sameTiles(own.tiles, tiles));
    const fit = isOwn ? (own.refusal ? undefined : own.fit) : considered(there, tiles);
    if (own.outcome === 'unknown' && !fit) return [];
    return [
      fit ? { gpu, fits: fit.fits, ...fit.footprint } : { gpu, bytes: 0, fits: false, basis: '' },
    ];
  });
}

interface Props {
  title: string;
  rows: GpuRow[];
  current?: Gpu;
  onGpu?: (gpu: Gpu) => void;
}

export function AcrossGpus({ title, rows, current, onGpu }: Props): JSX.Element {
  const most = Math.max(...rows.flatMap(({ gpu, bytes }) => [bytes, gpu.limits.sharedPerBlock]));
  const share = (bytes: number): string => `${(100 * bytes) / most}%`;
  return (
    <figure class="across">
      <h2>
        {title} <span class="quiet">in KiB</span>
      </h2>
      <table>
        {rows.map(({ gpu, bytes, fits, basis }) => {
          const { mark, word, kind } = markOf(fits);
          const limit = gpu.limits.sharedPerBlock;
          return (
            <tr
              class={kind}
              title={
                basis
                  ? `${gpu.target}: ${grouped(bytes)} of ${grouped(limit)} bytes (${basis})`
                  : undefined
              }
            >
              <th scope="row">
                <button
                  aria-pressed={gpu.name === current?.name}
                  disabled={!onGpu}
                  onClick={() => onGpu?.(gpu)}
                >
                  {gpu.name}
                </button>
              </th>
              <td class="gauge">
                <div>
                  <span class="room" style={{ width: share(limit) }} />
                  <span class="need" style={{ width: share(bytes) }} />
                </div>
              </td>
              <td class="number">
                {basis ? `${Math.ceil(bytes / 1024)}/${Math.floor(limit / 1024)}` : 'no kernel'}
              </td>
              <td class="mark" aria-label={basis && word}>
                {mark}
              </td>
            </tr>
          );
        })}
      </table>
    </figure>
  );
}

interface FigureProps extends Pick<GpuRow, 'bytes' | 'basis'> {
  custom: Gpu[];
  fitsOn: (gpu: Gpu) => boolean | null;
  current?: Gpu;
}

/** For a kernel whose size is known on one target only. */
export function FigureAcrossGpus(props: FigureProps): JSX.Element {
  const { bytes, basis, custom, fitsOn, current } = props;
  const rows = [...custom, ...GPUS].map((gpu) => ({ gpu, bytes, basis, fits: fitsOn(gpu) }));
  return (
    <>
      <AcrossGpus title="This figure on each GPU" rows={rows} current={current} />
      <p class="remark">? marks a target for which the compiler may need more or less.</p>
    </>
  );
}
