/** The experiments on whole models, and the kinds of layer, in words. */
import { formatError, listed } from '../model/format';
import { groupBy } from '../model/group-by';
import type { Property } from '../model/properties';
import type { Coverage, ExperimentCoverage, LayerKind } from '../protocol/report';

const CLAIMS: Record<Property, string> = {
  future: 'predictions do not depend on later tokens',
  sample: 'samples do not depend on each other',
  padding: 'real tokens do not depend on padding',
  document: 'packed documents do not depend on each other',
  cache: 'decoding from the cache equals a full pass',
  positions: 'rotary scores depend on distance alone',
  gradients: 'no trainable weight of attention has its gradient cut',
};

const SUBJECTS: Record<Property, string> = {
  future: 'later tokens',
  sample: 'other samples',
  padding: 'padding',
  document: 'packed documents',
  cache: 'decoding from a cache',
  positions: 'rotary positions',
  gradients: 'gradient flow',
};

export function describeExperiments({
  experiments = [],
}: Coverage): { heading: string; lines: string[] }[] {
  return [...groupBy(experiments, ({ model }) => model)].map(([model, own]) => {
    const untested = groupBy(
      own.filter(({ outcome }) => outcome === 'untested'),
      ({ reason }) => reason,
    );
    return {
      heading: `Experiments on ${model}`,
      lines: [
        ...own.filter(({ outcome }) => outcome !== 'untested').map(describeTested),
        ...[...untested].map(
          ([reason = '', same]) =>
            `Not tested: ${listed(same.map(({ property }) => SUBJECTS[property]))}, as ${reason}`,
        ),
      ],
    };
  });
}

function describeTested({ property, outcome, change = 0, reason }: ExperimentCoverage): string {
  const size =
    property === 'gradients'
      ? ''
      : ` (${change === 0 ? 'exactly' : `${outcome === 'held' ? 'within' : 'off by'} ${formatError(change)}`})`;
  return `${outcome === 'held' ? 'Held' : 'Failed'}: ${CLAIMS[property]}${reason ? `, ${reason}` : ''}${size}`;
}

/** What the script gave a reason to test, and was not. */
export function describeGaps({ experiments = [] }: Coverage): string | undefined {
  const gaps = new Set(
    experiments.filter(({ isGap }) => isGap).map(({ property }) => SUBJECTS[property]),
  );
  if (gaps.size === 0) return undefined;
  return gaps.size > 2
    ? 'the whole model could not be tested in full'
    : `${listed([...gaps])} could not be tested`;
}

export function describeLayer({ name, traits }: LayerKind): string {
  return `${name}: ${traits.join('; ')}`;
}
