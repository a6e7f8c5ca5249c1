/** What the rules about whole models share. */
import type { Capture } from '../../../capture/capture';
import type { ModelOperation } from '../../../capture/experiment-schema';
import type { Property } from '../../../model/properties';
import type { Figure, Finding } from '../../../protocol/report';
import { type ExperimentIn, experimentsOf, hasFailed } from '../../read/experiments';
import { isSameLine } from '../../read/places';
import { type Detection, type Rule, siteNamed } from '../rule';
import { figure, related } from './wording';

export type Account = Omit<Detection, 'severity' | 'at'> & {
  operation?: ModelOperation | undefined;
  /** Before the findings about single calls. */
  comesFirst?: boolean;
};

/** `describe` gives the operation to blame. Without one, the script's call of the model is blamed. */
export function forEachFailure(
  properties: Property[],
  describe: (experiment: ExperimentIn, capture: Capture) => Account,
): Rule {
  return ({ capture }) =>
    experimentsOf(capture).flatMap((experiment): Detection[] => {
      const property = properties.find((each) => each === experiment.property);
      if (!property || !hasFailed(experiment) || isConsequence(experiment)) return [];
      const { operation, comesFirst, ...account } = describe(experiment, capture);
      const { model, location, step = 0, process } = experiment;
      const path = operation?.module ?? '';
      const module = path.includes('.') ? path : [model, path].filter(Boolean).join('.');
      return [
        {
          severity: 'warning',
          ...account,
          location: account.location ?? operation?.location ?? location,
          // A comment on the model's call silences it too.
          definition: location,
          related: [...inLibrary(operation), ...(account.related ?? [])],
          evidence: { property, ...account.evidence },
          at: {
            site: { ...siteNamed(model, undefined, process), module },
            step,
            time: comesFirst ? -1 : Infinity,
            process,
          },
        },
      ];
    });
}

/** A change that reaches other samples, or earlier tokens, also fails the later experiments. */
function isConsequence({ property, modelId, process, crossing }: ExperimentIn): boolean {
  const failed = process.experiments.filter((each) => each.modelId === modelId && hasFailed(each));
  const has = (cause: Property): boolean => failed.some((each) => each.property === cause);
  if (property === 'cache')
    return has('future') || has('sample') || failed.some(({ readsPadding }) => readsPadding);
  const isAtSameLine = failed.some(
    (each) => each.property === 'future' && isSameLine(each.crossing?.location, crossing?.location),
  );
  return (property === 'padding' || property === 'document') && (has('sample') || isAtSameLine);
}

function inLibrary(operation: ModelOperation | undefined): Finding['related'] {
  return related(operation?.library, `The library's line: ${operation?.library?.text ?? ''}`);
}

/** The library's line where there is one, since the user's is then the same for all its code. */
export function relatedTo(
  operation: ModelOperation | undefined,
  message: string,
): Finding['related'] {
  return related(operation?.library ?? operation?.location, message);
}

export function changeFigures({ change = 0, limit = 0 }: ExperimentIn, label: string): Figure[] {
  return [
    figure(label, change, 'measured'),
    figure('the most that passes as rounding', limit, 'derived'),
  ];
}

const NAMES: Partial<Record<string, string>> = {
  softmax: 'attention',
  scaled_dot_product_attention: 'attention',
  library_attention: 'attention',
  getitem: 'indexing',
  setitem: 'an assignment by index',
};

export function operationName({ operation }: ModelOperation): string {
  return NAMES[operation] ?? operation;
}
