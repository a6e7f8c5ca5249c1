/** What a log says of the machine, as in a banner or the output of collect_env. */
import type { Versions } from '../../model/backends/types';
import { findGpu, type Gpu } from '../../model/gpus';
import type { Stream } from './streams';

export interface Setup {
  versions: Versions;
  gpu: Gpu | undefined;
}

const versionOf = (name: string): RegExp =>
  new RegExp(
    String.raw`(?<![\w-])(?<!built for: )${name}(?:[ _]version)?(?:-|==|:? )v?(\d{1,2}\.\d{1,2}\.\d{1,2}(?:\.post\d+|\.dev\d+|a0)?)`,
    'gi',
  );
const CARD = /\b(?:NVIDIA|Tesla|Instinct) (?:GeForce )?((?:RTX )?[A-Z]{0,2}\d{1,4}[A-Z]?)\b/g;

/** A version or GPU is used only if the log names exactly one. */
export function setupIn(streams: Stream[]): Setup {
  const only = (pattern: RegExp): string | undefined => {
    const found = new Set<string>();
    for (const { flat } of streams) for (const [, text] of flat.matchAll(pattern)) found.add(text);
    return found.size === 1 ? [...found][0] : undefined;
  };
  const card = only(CARD);
  return {
    versions: { torch: only(versionOf('(?:py)?torch')), xformers: only(versionOf('xformers')) },
    gpu: card === undefined ? undefined : findGpu(card),
  };
}
