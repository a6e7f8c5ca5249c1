/** What the experiments on a whole model test. */

export const PROPERTIES = [
  'future',
  'sample',
  'padding',
  'document',
  'cache',
  'positions',
  'gradients',
] as const;
export type Property = (typeof PROPERTIES)[number];
export type LeakKind = Extract<Property, 'future' | 'sample' | 'padding' | 'document'>;
