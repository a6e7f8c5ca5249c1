/** What the coverage says of torch.compile: what ran, and what was compared. */
import type { Capture, Process } from '../../capture/capture';
import type { Comparison } from '../../capture/run-schema';
import { counted, shortPlace } from '../../model/format';
import type { Coverage } from '../../protocol/report';
import { isWrong } from '../read/compiled';
import { isCell } from '../../model/cells';

export const WITHOUT_COMPILED_CODE =
  'For a whole check, restart the kernel and compile nothing, or run attnscope check on the saved notebook.';

const NOT_COMPARED: Record<NonNullable<Comparison['skipped']>, string> = {
  ranks: 'that needs a single process',
  trains: 'it runs a backward pass of its own',
  'no-gradient': 'nothing that it returns has a gradient',
  random: 'its outputs differ, but it draws random numbers: set dropout to 0',
  nonfinite: 'the eager gradients are not finite',
  raised: 'the comparison raised',
};

export function compiledCoverage({ processes }: Capture): Coverage['compiled'] {
  const all = processes.flatMap(({ comparisons }) => comparisons);
  if (all.length > 0 && all.every(({ differences }) => differences)) return 'compared';
  return processes.find(({ compiledAs }) => compiledAs)?.compiledAs;
}

export function compiledNotes({ processes, calls, manifest }: Capture): string[] {
  const ran: Process['compiledAs'] = processes.find(({ compiledAs }) => compiledAs)?.compiledAs;
  const comparisons = processes.flatMap((process) => process.comparisons);
  if (calls.some((call) => call.inCompiledCode) || ran === 'compiled') {
    const seen = calls.some((call) => call.inCompiledCode)
      ? 'Its fused attention kernels were checked, from their backward calls, which do not show their lines. Attention that the compiler fused itself, flex_attention included, was not seen'
      : 'Attention inside it was not seen';
    // A kernel may only hold compiled code from an earlier cell, and cannot replace it.
    return manifest.command.some(isCell)
      ? [`The kernel holds code from torch.compile. ${seen}. ${WITHOUT_COMPILED_CODE}`]
      : [`torch.compile's own code ran. ${seen}: --compile eager checks eager stand-ins.`];
  }
  if (ran === undefined) return [];
  if (comparisons.length === 0) {
    return [
      'Eager stand-ins were checked in place of compiled code, whose kernels never ran. Some gradients go wrong only when compiled: --compile compare compares the two.',
    ];
  }
  return [
    'Eager stand-ins were checked in place of compiled code.',
    ...new Set(comparisons.map(describeComparison)),
  ];
}

function describeComparison(comparison: Comparison): string {
  const { name, location, step, skipped, raised, tensors = 0, differences = [] } = comparison;
  const which = `Compiled ${name}${location ? ` at ${shortPlace(location)}` : ''}`;
  if (skipped) {
    const detail = raised ? ` ${raised.split('\n')[0].replace(/\.$/, '')}` : '';
    return `${which} was not compared with its stand-in: ${NOT_COMPARED[skipped]}${detail}.`;
  }
  const outcome = differences.some(isWrong) ? 'differs from' : 'agrees with';
  return `${which} ${outcome} its stand-in at step ${step}, over ${counted(tensors, 'output and gradient tensor')}.`;
}
