/** A replacement of `scaled_dot_product_attention` that does not apply one of its arguments. */
import type { EventOf } from '../../../capture/schema';
import { formatNumber } from '../../../model/format';
import { type Rule, siteNamed } from '../rule';
import { related } from '../shared/wording';

export const replacementIgnoresArgument: Rule = ({ capture }) =>
  capture.processes.flatMap((process) =>
    (process.replacements ?? []).flatMap((trial) => {
      const { name, step, location, definition, argument } = trial;
      if (!argument) return [];
      // Where it only wraps other attention, the calls that were recorded are those inside it.
      const call = capture.calls.find(
        (each) =>
          each.process === process &&
          each.step === step &&
          each.site.name === name &&
          each.site.location?.line === location?.line,
      );
      return {
        code: 'wrong-output',
        severity: argument === 'dropout_p' || argument === 'enable_gqa' ? 'warning' : 'error',
        title: `the replacement does not apply ${argument}`,
        message: evidenceOf(trial),
        fix: `Pass ${argument} on, or call PyTorch's own scaled_dot_product_attention whenever it is given.`,
        figures: [],
        definition,
        related: related(definition, 'The replacement.'),
        at: {
          site: call?.site ?? siteNamed(name, location, process),
          call,
          step,
          process,
          time: 0,
        },
      };
    }),
  );

function evidenceOf({ argument, cell, scale }: EventOf<'replacement'>): string {
  if (cell && argument)
    return `query ${cell.query} sees key ${cell.key}, which its ${argument} hides.`;
  if (argument === 'dropout_p') return 'it is given dropout_p, and drops no weights.';
  if (argument === 'enable_gqa')
    return 'it gives the key heads to the query heads in turn, as repeat does. PyTorch gives each to a run of them, as repeat_interleave does.';
  return scale
    ? `it is given scale=${formatNumber(scale.given, 4)}, and scales the scores by ${formatNumber(scale.used, 4)} whatever that argument is.`
    : 'its attn_mask holds a bias, and that is not added to the scores.';
}
