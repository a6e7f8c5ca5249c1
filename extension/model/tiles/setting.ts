/** A call with the release and the target that it is compiled for: what every tile rule reads. */
import { isWithin } from '../backends/releases';
import { TARGET } from '../gpus';
import { type FlexRelease, flexRelease } from './releases';
import type { TileCall } from './types';

export interface Setting extends FlexRelease {
  call: TileCall;
  target: string;
  isAmd: boolean;
  /** As torch reports it, with the dot dropped: 86 for sm_86, 94 for gfx942, 90 for gfx90a. */
  capability: number;
  /** Whether the release is of this series or a later one. */
  since: (series: string) => boolean;
}

export function settingOf(call: TileCall, target: string): Setting {
  const match = TARGET.exec(target);
  if (!match) throw new Error(`"${target}" is not a target such as sm_86 or gfx942.`);
  const release = flexRelease(call.torch);
  const isAmd = target.startsWith('gfx');
  return {
    ...release,
    call,
    target,
    isAmd,
    capability: Number(match[isAmd ? 2 : 1]),
    since: (since) => isWithin(release.series, { since }),
  };
}
