/** Which flex_attention calls need a given number of bytes with PyTorch's default tiles. */
import type { Gpu } from '../../model/gpus';
import type { Fit } from '../../model/tiles/fit';
import { planTiles, type TileQuestion } from '../../model/tiles/plan';
import { FLEX_SERIES } from '../../model/tiles/releases';
import { type Captured, type Direction, DOCUMENT_IDS, USUAL_LENGTH } from '../../model/tiles/types';

export interface Match {
  question: TileQuestion;
  /** What the compiler reports: from 2.13 on, the retry with one stage. */
  fit: Fit;
}

const DIMS = [[128], [256], [64], [192], [192, 128], [512]];
const CAPTURED: Captured[][] = [[], DOCUMENT_IDS, [{ by: 'pair', bytes: 2 }]];

/** The simplest calls first, and the newest releases. */
export function callsNeeding(
  bytes: number,
  gpu: Gpu,
  directions: readonly Direction[],
  release: string | undefined,
): Match[] {
  const releases = release ? [release] : FLEX_SERIES.toReversed();
  for (const captured of CAPTURED) {
    const questions = (['bf16', 'f32'] as const).flatMap((dtype) =>
      DIMS.flatMap(([qkDim, vDim = qkDim]) =>
        directions.flatMap((direction) =>
          releases.map((torch): TileQuestion => {
            const lengths = { queries: USUAL_LENGTH, keys: USUAL_LENGTH };
            const call = { torch, dtype, qkDim, vDim, captured, options: {}, ...lengths };
            return { kernel: 'flex', gpu, direction, call: { ...call, blockSize: [128, 128] } };
          }),
        ),
      ),
    );
    const matches = questions.flatMap((question) => {
      const { fit, fallback = fit, refusal } = planTiles(question);
      return !refusal && fallback?.footprint.bytes === bytes ? [{ question, fit: fallback }] : [];
    });
    if (matches.length > 0) return matches;
  }
  return [];
}
