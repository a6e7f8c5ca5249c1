import { backendsTab } from './backends/tab';
import { heatmapTab } from './heatmap/tab';
import { nestedTab } from './nested/tab';
import { kernelsTab } from './shared-memory/kernels-tab';
import { memoryTab } from './shared-memory/tab';
import { stridesTab } from './strides/tab';
import { tilingTab } from './tiling/tab';
import type { View } from './view';

/** In the order of their tabs. The first shows what no other does. */
export const VIEWS: View[] = [
  heatmapTab,
  stridesTab,
  nestedTab,
  backendsTab,
  tilingTab,
  memoryTab,
  kernelsTab,
];
