/** A capture's calls, as the tile model takes them. */
import type { Call, Capture, Process, Site } from '../../capture/capture';
import type { TritonKernel } from '../../capture/schema';
import { chooseTiles } from '../../model/tiles/choice';
import { DTYPES_IN_TORCH, failedLoweringIn } from '../../model/tiles/errors';
import { sameTiles } from '../../model/tiles/fit';
import { optionsFor } from '../../model/tiles/pasting';
import { withOneStage } from '../../model/tiles/plan';
import { directionOf } from '../../model/tiles/sides';
import {
  type CompilerFigure,
  type Direction,
  ELEMENT_BYTES,
  type TileCall,
  type TileDtype,
  type Tiles,
  USUAL_LENGTH,
} from '../../model/tiles/types';
import type { TileSubject } from '../../protocol/tiles';
import { groupBy } from '../group-by';
import { callsBySite, nameOf, placeOf } from '../places';
import { isReplayable } from '../specimen';
import { markCrash } from './crash';
import { gpuOf, tilesOfKernel } from './kernels';

export interface Tiled {
  subject: TileSubject;
  site: Site;
  process: Process;
  /** Those that it stands for. None where they were inside a compiled model. */
  calls: Call[];
  /** The kernels that Inductor is known to have made of it. */
  kernels: TritonKernel[];
  /** Any other call is only shown. */
  isFlex: boolean;
  /** The exception that ended the script came from it. */
  crash?: { direction: Direction; overflowing?: Tiles };
}

const MASK_BLOCK = 128;
const HIDDEN =
  'The call is inside a compiled model, so its lengths, options and captured tensors were not seen.';

export function tiledOf(capture: Capture): Tiled[] {
  const seen = callsBySite(capture).flatMap(formsAt);
  return capture.processes.flatMap((process) => {
    const own = seen.filter((each) => each.process === process);
    const flex = own.filter(({ isFlex }) => isFlex);
    const hidden: Tiled[] = [];
    for (const kernel of process.kernels.filter((each) => each.flex)) {
      const owners = flex.filter(({ subject }) => mayBeOf(kernel, subject.call));
      // Calls that differ only in their mask functions cannot be told apart by the kernel.
      const forms = new Set(owners.map(({ subject }) => formKey(subject.call)));
      if (forms.size === 1) for (const owner of owners) attach(kernel, owner);
      if (forms.size === 0) addHidden(kernel, process, hidden);
    }
    hidden.push(...fromException(process, [...flex, ...hidden]));
    markCrash(process, [...flex, ...hidden]);
    return [...own, ...hidden];
  });
}

/** Lengths matter only by whether they are short, and whether blocks divide them. */
export function formKey({ queries, keys, ...rest }: TileCall): string {
  return JSON.stringify([
    rest,
    queries < MASK_BLOCK,
    queries % MASK_BLOCK > 0,
    keys % MASK_BLOCK > 0,
  ]);
}

/** Each form of a flex call, and one call of any other. */
function formsAt(all: Call[]): Tiled[] {
  const calls = all.filter(({ isRepeat }) => !isRepeat);
  const lengths = new Set(
    calls.map(({ tensors: { q, k } }) => [q, k].map((t) => t.shape.at(-2)).join()),
  );
  const groups = groupBy(calls, (call) =>
    call.flex ? formKey(tileCallOf(call, lengths.size > 1)) : '',
  );
  return [...groups.values()].map((group) => {
    const kept =
      group.find((each) => isReplayable(each) && each.backward) ?? group.find(isReplayable);
    const shown = kept ?? group[0];
    const { site, process } = shown;
    const call = tileCallOf(shown, lengths.size > 1);
    const takesFlash = ['sdpa', 'flash-attn', 'xformers'].includes(shown.kind);
    const kernel = takesFlash && call.dtype !== 'f32' ? 'flash-attn' : 'flex';
    const subject: TileSubject = {
      title: `${nameOf(site)}, line ${site.location?.line ?? '?'}: ${call.queries}×${call.keys}`,
      ...{ place: placeOf(site.location), kernel, call, gpu: gpuOf(process), figures: [] },
      ...{ kept: kept?.id, remarks: remarksOn(shown) },
    };
    return { subject, site, process, calls: group, kernels: [], isFlex: Boolean(shown.flex) };
  });
}

function tileCallOf(call: Call, haveLengthsChanged: boolean): TileCall {
  const { tensors, flex, process, causal } = call;
  const { q, k, v, mask } = tensors;
  const dtype = DTYPES_IN_TORCH[flex?.autocast ?? q.dtype] ?? 'f32';
  const compilation = flex?.compiled;
  const [qkDim, vDim, queries, keys] = [
    ...[q, v].map(({ shape }) => shape[shape.length - 1]),
    ...[q, k].map(({ shape }) => shape[shape.length - 2]),
  ];
  const shared = {
    ...{ torch: process.torch?.version, dtype, qkDim, vDim, queries, keys },
    tf32: dtype === 'f32' && call.reducedMatmul,
  };
  if (flex) {
    return {
      ...{ ...shared, options: flex.options, blockSize: flex.blockSize },
      ...{ captured: flex.captured ?? [], maxAutotune: compilation?.maxAutotune },
      isDynamic: compilation?.dynamic ?? haveLengthsChanged,
      isFullyDynamic: compilation?.dynamic ?? false,
      groupSize: q.shape[1] / k.shape[1],
    };
  }
  const isBias = mask && mask.dtype !== 'bool' && call.kind === 'sdpa';
  return {
    ...{ ...shared, causal, dropout: call.dropout > 0, options: {} },
    blockSize: causal || mask ? [MASK_BLOCK, MASK_BLOCK] : undefined,
    captured: isBias ? [{ by: 'pair', bytes: ELEMENT_BYTES[dtype] }] : [],
  };
}

function remarksOn({ flex, site, tensors }: Call): string[] {
  return [
    ...(flex ? [] : [`This is how that kernel would tile the call, which went to ${site.name}.`]),
    ...(flex && !flex.captured ? ['The tensors that its functions capture were not seen.'] : []),
    ...(flex?.autocast
      ? [`CUDA's autocast is off on a CPU, so the tiles are those for its ${flex.autocast}.`]
      : []),
    ...(tensors.q.dtype === 'float64' ? ['It is in float64, and is shown as float32.'] : []),
  ];
}

const DTYPES_IN_TRITON: Partial<Record<string, TileDtype>> = {
  bf16: 'bf16',
  fp16: 'f16',
  fp32: 'f32',
};

function mayBeOf({ constants, flex }: TritonKernel, call: TileCall): boolean {
  const { QK_HEAD_DIM, V_HEAD_DIM } = constants;
  return (
    DTYPES_IN_TRITON[flex?.dtype ?? ''] === call.dtype &&
    QK_HEAD_DIM === call.qkDim &&
    V_HEAD_DIM === call.vDim
  );
}

function attach(kernel: TritonKernel, { subject, kernels }: Tiled): void {
  const { target, bytes, registers } = kernel;
  kernels.push(kernel);
  if (bytes === undefined) return;
  const figure: CompilerFigure = { target, tiles: tilesOfKernel(kernel), bytes, registers };
  // A recompile for other lengths may need more, and the first figure of a kind is the one used.
  subject.figures = [...subject.figures, figure].sort((a, b) => b.bytes - a.bytes);
}

function addHidden(kernel: TritonKernel, process: Process, hidden: Tiled[]): void {
  const { constants, flex, target, location } = kernel;
  const dtype = DTYPES_IN_TRITON[flex?.dtype ?? ''];
  if (!dtype) return;
  const { QK_HEAD_DIM: qkDim, V_HEAD_DIM: vDim } = constants;
  let tiled = hidden.find(({ subject }) => mayBeOf(kernel, subject.call));
  if (!tiled) {
    const sizes = { dtype, qkDim, vDim, queries: USUAL_LENGTH, keys: USUAL_LENGTH };
    hidden.push((tiled = hiddenCall(process, location, sizes)));
    const { SPARSE_Q_BLOCK_SIZE: rows, SPARSE_KV_BLOCK_SIZE: columns } = constants;
    tiled.subject.call.blockSize = rows < 2 ** 30 ? [rows, columns] : undefined;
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
function fromException(process: Process, known: Tiled[]): Tiled[] {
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
    ...{ ...sizes, torch: torch?.version, captured: [], options: {} },
    ...{ blockSize: [MASK_BLOCK, MASK_BLOCK], maxAutotune: compilation?.maxAutotune },
  };
  const subject: TileSubject = {
    title: `flex_attention in a compiled model, head dim ${call.qkDim}`,
    ...{ place: placeOf(location), kernel: 'flex', call, gpu: gpuOf(process) },
    ...{ figures: [], remarks: [HIDDEN] },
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
