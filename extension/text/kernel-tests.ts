/** What a kernel's sweep covered, in words. */
import { counted, formatError, formatNumber, grouped, shortPlace } from '../model/format';
import type { KernelReport, Refusal } from '../protocol/kernel-tests';
import type { Coverage } from '../protocol/report';

export function describeCleanSweep(
  { name, caveats }: KernelReport,
  { passed = 0 }: Coverage,
): string {
  return [`No fault found in ${name} on ${counted(passed, 'input')}`, ...caveats].join('; ');
}

export function describeSweep(
  kernel: KernelReport,
  { passed = 0, failed = 0, refused = 0 }: Coverage,
): string {
  const { name, device, seconds, seed, largestError } = kernel;
  const error = passed > 0 ? ` (largest error ${formatError(largestError)})` : '';
  return `Swept ${name} on ${device} for ${formatNumber(seconds)} s with seed ${seed}: ${grouped(passed)} passed${error}, ${grouped(failed)} failed, ${grouped(refused)} refused.`;
}

function describeRefusal({ when, phase, message, file, line = 0 }: Refusal): string {
  const place = file ? ` (${shortPlace({ file, line })})` : '';
  const condition = when.startsWith('for ') ? when : `when ${when}`;
  return `${phase === 'backward' ? `In backward, ${condition}` : condition.replace(/^./, (first) => first.toUpperCase())}: ${message}${place}`;
}

export function describeKernel({
  name,
  found,
  covered,
  refusals,
  untested,
}: KernelReport): { heading: string; lines: string[] }[] {
  return [
    { heading: `What ${name} computes`, lines: found },
    { heading: 'Refused', lines: refusals.map(describeRefusal) },
    { heading: 'Among the inputs that passed', lines: covered },
    { heading: 'Not tested', lines: untested },
  ].filter(({ lines }) => lines.length > 0);
}
