import type { View } from '../view';
import { OwnKernels } from './own-kernels';

export const kernelsTab: View = {
  id: 'kernels',
  title: 'Triton kernels',
  isAvailable: ({ ownKernels }) => ownKernels.length > 0,
  shows: ({ tiles }) => tiles !== undefined && 'ownKernel' in tiles,
  Component: ({ overview, gpus, selection, select }) => (
    <OwnKernels
      kernels={overview.ownKernels}
      at={selection.ownKernel}
      custom={gpus.custom}
      onKernel={(ownKernel) => {
        select({ ownKernel });
      }}
    />
  ),
};
