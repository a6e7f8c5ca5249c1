/** An einsum that sums the weights and v separately. */
import type { Rule } from '../rule';

/** Such a call is not attention, so there is a site and no call. */
export const unpairedKeys: Rule = ({ capture }) =>
  capture.sites
    .filter(({ unreadable }) => unreadable === 'unpaired')
    .map((site) => ({
      code: 'axis-order',
      severity: 'warning',
      title: 'einsum does not pair the weights with v',
      message:
        'the keys have one letter in the weights and another in v, so each is summed on its own, and the output is the sum of v whatever the weights are.',
      fix: 'Use one letter for the keys in both operands.',
      figures: [],
      at: { site, step: site.step ?? 0, time: 0 },
    }));
