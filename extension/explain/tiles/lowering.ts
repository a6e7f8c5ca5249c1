/** The flex_attention call whose arguments Inductor prints when it cannot lower it. */
import { failedLoweringIn } from '../../errors/compiler';
import { COMMON_GPU, type Gpu, GPUS } from '../../model/gpus';
import { planTiles, type TileQuestion } from '../../model/tiles/plan';
import { FLEX_SERIES } from '../../model/tiles/releases';
import type { KernelOptions, Refusal, TileCall } from '../../model/tiles/types';
import type { ErrorView } from '../../protocol/explanation';
import type { Setup } from '../log/setup';

const BLOCK_SIZE = /(\d{1,10}), (\d{1,10}), Subgraph\(name='\w{0,20}mask/;
const NO_BLOCK_MASK = 2 ** 30;
const OPTION = /'((?:[fb]wd_)?(?:BLOCK_[MN][12]?|num_stages|num_warps))': (\d{1,6})/g;
/** One GPU for each of Inductor's tables of default tiles. */
const USUAL_GPUS = GPUS.filter(({ name }) => ['A100', 'H100', 'RTX 4090'].includes(name));

export interface Refused {
  question: TileQuestion;
  refusal: Refusal;
}

/** On the GPU and the release that are known, or else on an A100 and the newest. */
export function loweredIn(message: string, { versions, gpu }: Setup): TileQuestion | undefined {
  const { direction, sizes } = failedLoweringIn(message) ?? {};
  if (!direction || !sizes) return undefined;
  const [queries = 128, keys = 128] = BLOCK_SIZE.exec(message)?.slice(1).map(Number) ?? [];
  const options: KernelOptions = {};
  const given = /args\[\d+\]: \{[^}]{0,2000}\}/.exec(message)?.[0] ?? '';
  for (const [, name, value] of given.matchAll(OPTION)) options[name] = Number(value);
  const isFullyDynamic = /s\d+, s\d+, Subgraph\(/.test(message);
  const call: TileCall = {
    ...sizes,
    torch: versions.torch,
    captured: [],
    options,
    isFullyDynamic,
    isDynamic: isFullyDynamic,
    blockSize: queries === NO_BLOCK_MASK ? undefined : [queries, keys],
  };
  return { kernel: 'flex', call, direction, gpu: gpu ?? COMMON_GPU };
}

/** The possible releases and GPUs that would refuse the call, newest first. */
export function refusalsOf(lowered: TileQuestion, known: Gpu | undefined): Refused[] {
  const releases = lowered.call.torch ? [lowered.call.torch] : FLEX_SERIES.toReversed();
  return releases.flatMap((torch) =>
    (known ? [known] : USUAL_GPUS).flatMap((gpu) => {
      const question = { ...lowered, gpu, call: { ...lowered.call, torch } };
      const { refusal } = planTiles(question);
      return refusal ? [{ question, refusal }] : [];
    }),
  );
}

export function loweringView(question: TileQuestion, { versions, gpu }: Setup): ErrorView {
  const assumed = [!gpu && 'the GPU', !versions.torch && 'the release'].filter(Boolean);
  const rest =
    assumed.length > 0 ? ` It does not give ${assumed.join(' or ')}: set yours here.` : '';
  return tilesView(
    question,
    `The dtype, sizes, mask block and tile options come from the error.${rest}`,
  );
}

export function tilesView(question: TileQuestion, remark: string): ErrorView {
  const { kernel, call, gpu, direction, figures = [] } = question;
  const subject = { title: 'flex_attention', kernel, call, gpu, figures, remarks: [] };
  return { kind: 'tiles', subject, direction, remark };
}
