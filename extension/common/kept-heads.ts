/** From a cell of the map to the kept call that can show that head. */
import type { HeadIndex } from '../model/heads';
import type { KeptCall } from '../protocol/heatmap';
import type { MapCell } from '../protocol/webview-messages';

/** The call nearest to `step`, or the latest. One with gradients comes first. */
export function keptHeadAt(
  calls: KeptCall[],
  { site, head }: MapCell,
  step = Number.MAX_SAFE_INTEGER,
): { call: KeptCall; head: HeadIndex } | undefined {
  const within = ({ cutAt }: KeptCall): number => head - (cutAt?.head ?? 0);
  const call = calls
    .filter((each) => each.site === site && within(each) >= 0 && within(each) < each.heads)
    .sort(
      (a, b) =>
        Number(b.hasBackward) - Number(a.hasBackward) ||
        Math.abs(a.step - step) - Math.abs(b.step - step),
    )
    .at(0);
  if (!call) return undefined;
  const noted = [call.worst, call.spot].find((each) => each?.head === within(call));
  return { call, head: { sample: noted?.sample ?? 0, head: within(call) } };
}
