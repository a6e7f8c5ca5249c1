/** The tiles of the calls that the probe saw. */
import type { Call } from '../../../capture/capture';
import { groupBy } from '../../../model/group-by';
import { DTYPES_IN_TORCH, ELEMENT_BYTES, type TileCall } from '../../../model/tiles/types';
import type { TileSubject } from '../../../protocol/tiles';
import { isReplayable } from '../head-group';
import { nameOf, placeOf } from '../places';
import { gpuOf } from './kernels';
import { formKey, MASK_BLOCK, type Tiled } from './tiled';

/** Each form of a flex call, and one call of any other. */
export function formsAt(all: Call[]): Tiled[] {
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
    const takesFlash = shown.traits.library !== undefined;
    const kernel = takesFlash && call.dtype !== 'f32' ? 'flash-attn' : 'flex';
    const subject: TileSubject = {
      title: `${nameOf(site)}, line ${site.location?.line ?? '?'}: ${call.queries}×${call.keys}`,
      place: placeOf(site.location),
      kernel,
      call,
      gpu: gpuOf(process),
      figures: [],
      kept: kept?.id,
      remarks: remarksOn(shown),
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
    torch: process.torch?.version,
    dtype,
    qkDim,
    vDim,
    queries,
    keys,
    tf32: dtype === 'f32' && call.reducedMatmul,
  };
  if (flex) {
    return {
      ...shared,
      options: flex.options,
      blockSize: flex.blockSize,
      captured: flex.captured ?? [],
      maxAutotune: compilation?.maxAutotune,
      isDynamic: compilation?.dynamic ?? haveLengthsChanged,
      isFullyDynamic: compilation?.dynamic ?? false,
      groupSize: q.shape[1] / k.shape[1],
    };
  }
  const isBias = mask && mask.dtype !== 'bool' && call.traits.usesSdpaBackends;
  return {
    ...shared,
    causal,
    dropout: call.dropout > 0,
    options: {},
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
