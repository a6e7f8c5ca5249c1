/** The tiles that max-autotune tries beside the default, in its default search space. */
import { needsSmallTiles } from './defaults-forward';
import type { Setting } from './setting';
import { backwardTiles, forwardTiles } from './sides';
import type { Tiles } from './types';

export function tunedForward(setting: Setting): Tiles[] {
  const { isAmd, since } = setting;
  if (needsSmallTiles(setting)) return [];
  if (isAmd && since('2.8'))
    return [16, 64, 128].flatMap((m) =>
      [16, 32, 64, 128].flatMap((n) => [4, 8].map((warps) => forwardTiles(m, n, 1, warps))),
    );
  const all = [
    forwardTiles(128, 64, 3, 4),
    forwardTiles(128, 128, 3, 4),
    forwardTiles(128, 128, 2, 8),
    ...(since('2.10') ? [forwardTiles(128, 128, 1, 8)] : []),
    forwardTiles(64, 128, 3, 4),
    forwardTiles(64, 64, 3, 4),
  ];
  return isAmd && since('2.6') ? all.map((tiles) => ({ ...tiles, num_stages: 1 })) : all;
}

export function tunedBackward(setting: Setting): Tiles[] {
  const { isAmd, since } = setting;
  const stages = isAmd && since('2.6') ? [1] : [1, 3, 4, 5];
  const streamedRows = isAmd && since('2.8') ? [16, 32, 64] : [32, 64];
  const mostHeld = needsSmallTiles(setting) ? 32 : !isAmd && since('2.10') ? 64 : 128;
  return streamedRows.flatMap((streamed) =>
    [32, 64, 128]
      .filter((held) => held >= streamed && held <= mostHeld)
      .flatMap((held) =>
        (held === 128 || !since('2.6') ? [4, 8] : [4]).flatMap((warps) =>
          stages.map((count) => backwardTiles(streamed, held, count, warps)),
        ),
      ),
  );
}
