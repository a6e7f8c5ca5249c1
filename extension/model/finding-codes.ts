/** Every finding code, and its page. */

export const FINDING_CODES = [
  'logit-range',
  'masked-row',
  'half-overflow',
  'nonfinite-input',
  'nonfinite-grad',
  'mask-meaning',
  'causal-alignment',
  'axis-order',
  'softmax-axis',
  'dropout-in-eval',
  'leak',
  'cache-mismatch',
  'position-encoding',
  'no-gradient',
  'wrong-output',
  'wrong-gradient',
  'out-of-bounds',
  'kernel-crash',
  'inplace-modified',
  'stride-mismatch',
  'bias-alignment',
  'nested-offsets',
  'no-derivative',
  'no-backend',
  'shared-memory',
  'no-kernel-config',
  'launch-limit',
] as const;
export type FindingCode = (typeof FINDING_CODES)[number];

/** A code's page, from the root of the package. */
export function pageOf(code: FindingCode): string {
  return `docs/findings/${code}.md`;
}
