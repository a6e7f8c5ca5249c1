/** What a kernel was found to compute, and what its sweep covered. */
import type { JSX } from 'preact';
import type { KernelReport } from '../../extension/protocol/kernel-tests';
import { describeKernel } from '../../extension/text/kernel-tests';
import { Lists } from '../verdict/lists';

export function KernelCard({ kernel }: { kernel: KernelReport }): JSX.Element {
  return (
    <details class="card note">
      <summary>{kernel.found.slice(0, 3).join('. ')}. What was tested</summary>
      <Lists parts={describeKernel(kernel)} />
    </details>
  );
}
