/** What a kernel was found to compute, and what its sweep covered. */
import type { JSX } from 'preact';
import type { KernelReport } from '../../extension/protocol/kernel-tests';
import { describeKernel } from '../../extension/text/kernel-tests';
import { Lists } from '../verdict/lists';

export function KernelCard({
  kernel,
  isOpen,
}: {
  kernel: KernelReport;
  isOpen: boolean;
}): JSX.Element {
  return (
    <details class="card note" open={isOpen}>
      <summary>What it computes, and what was tested</summary>
      <Lists parts={describeKernel(kernel)} />
    </details>
  );
}
