/** The tiles of flex calls inside a compiled model, known only by their kernels or their error. */
import type { Process, Site } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import { failedLoweringIn } from '../../../errors/compiler';
import { chooseTiles } from '../../../model/tiles/choice';
import { sameTiles } from '../../../model/tiles/fit';
import { WHOLE_SEQUENCE } from '../../../model/tiles/legality';
import { optionsFor } from '../../../model/tiles/pasting';
import { withOneStage } from '../../../model/tiles/plan';
import { directionOf } from '../../../model/tiles/sides';
import { type TileCall, type Tiles, USUAL_LENGTH } from '../../../model/tiles/types';
import type { TileSubject } from '../../../protocol/tiles';
import { placeOf } from '../places';
import { gpuOf, tilesOfKernel } from './kernels';
import { attach, DTYPES_IN_TRITON, MASK_BLOCK, mayBeOf, type Tiled } from './tiled';

const HIDDEN =
  'The call is inside a compiled model, so its lengths, options and captured tensors were not seen.';

export function addHidden(kernel: TritonKernel, process: Process, hidden: Tiled[]): void {
  const { constants, flex, target, location } = kernel;
  const dtype = DTYPES_IN_TRITON[flex?.dtype ?? ''];
  if (!dtype) return;
  const { QK_HEAD_DIM: qkDim, V_HEAD_DIM: vDim } = constants;
  let tiled = hidden.find(({ subject }) => mayBeOf(kernel, subject.call));
  if (!tiled) {
    const sizes = { dtype, qkDim, vDim, queries: USUAL_LENGTH, keys: USUAL_LENGTH };
    hidden.push((tiled = hiddenCall(process, location, sizes)));
    const { SPARSE_Q_BLOCK_SIZE: rows, SPARSE_KV_BLOCK_SIZE: columns } = constants;
    tiled.subject.call.blockSize = rows < WHOLE_SEQUENCE ? [rows, columns] : undefined;
  }
  const [{ call }, tiles] = [tiled.subject, tilesOfKernel(kernel)];
  const choice = chooseTiles(call, target, directionOf(tiles));
  const retried = (each: Tiles): Tiles[] => [each, withOneStage(each, call) ?? each];
  const isChosen =
    'candidates' in choice &&
    choice.candidates.flatMap(retried).some((each) => sameTiles(each, tiles));
  if (!isChosen) call.options = optionsFor(tiles, call, target) ?? call.options;
  attach(kernel, tiled);
}

/** A lowering that fails leaves no kernel, but prints its arguments. */
export function fromException(process: Process, known: Tiled[]): Tiled[] {
  const sizes = failedLoweringIn(process.exception?.message ?? '')?.sizes;
  const isNew = sizes && known.every(({ subject }) => subject.call.qkDim !== sizes.qkDim);
  return isNew ? [hiddenCall(process, process.exception?.location, sizes)] : [];
}

function hiddenCall(
  process: Process,
  location: Site['location'],
  sizes: Pick<TileCall, 'dtype' | 'qkDim' | 'vDim' | 'queries' | 'keys'>,
): Tiled {
  const { torch, compilation } = process;
  const call: TileCall = {
    ...sizes,
    torch: torch?.version,
    captured: [],
    options: {},
    blockSize: [MASK_BLOCK, MASK_BLOCK],
    maxAutotune: compilation?.maxAutotune,
  };
  const subject: TileSubject = {
    title: `flex_attention in a compiled model, head dim ${call.qkDim}`,
    place: placeOf(location),
    kernel: 'flex',
    call,
    gpu: gpuOf(process),
    figures: [],
    remarks: [HIDDEN],
  };
  return {
    subject,
    site: { id: -1, name: 'flex_attention', location },
    process,
    calls: [],
    kernels: [],
    isFlex: true,
  };
}
