/** Says which tiles were predicted, also where nothing is wrong. */
import { grouped } from '../../model/format';
import type { Gpu } from '../../model/gpus';
import { describeOutcome, describeTiles } from '../../text/tiles/describe';
import type { Tilings } from '../read/tiles/tilings';

export function tileNotes({ flex }: Tilings, gpu: Gpu | undefined): string[] {
  if (!gpu) return [];
  const notes = flex.flatMap((each) =>
    each.plans.flatMap(({ question: { direction, call }, plan }) => {
      const { fit, remarks } = plan;
      const detail = fit
        ? ` (${describeTiles(fit.tiles)}; ${grouped(fit.footprint.bytes)} bytes, ${fit.footprint.basis})`
        : '';
      return [
        `On ${gpu.name}, flex_attention's ${direction} in ${call.dtype} at head dim ${call.qkDim} ${describeOutcome(plan)}${detail}.`,
        ...remarks,
        ...each.subject.remarks,
      ];
    }),
  );
  if (flex.some(({ calls }) => calls.some((call) => call.flex?.unfused)))
    notes.unshift('flex_attention ran unfused on the CPU, in place of its GPU kernel.');
  return [...new Set(notes)];
}
