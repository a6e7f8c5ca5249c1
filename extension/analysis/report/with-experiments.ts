/** Where a rule names the cause of a failed experiment, the experiment becomes its evidence. */
import { isSameLine } from '../read/places';
import type { Located } from './run-rules';

function explains(cause: Located, experiment: Located): boolean {
  const { isEvidenceFor, at, location, related = [] } = experiment;
  if (!isEvidenceFor?.codes.includes(cause.code) || cause.severity === 'note') return false;
  const { site } = cause.at;
  if (cause.predicted || site.test !== at.site.test) return false;
  // Large scores leak only where they overcome a mask.
  if (cause.code === 'logit-range' && !cause.isFixedByHiding) return false;
  const isAtCall = [location, related.at(0)].some(
    (line) => line && isSameLine(line, site.location),
  );
  const isInModule =
    site.module !== undefined && `.${at.site.module ?? ''}`.endsWith(`.${site.module}`);
  return (
    isAtCall || isInModule || (isEvidenceFor.isAtAnySite === true && cause.code.includes('axis'))
  );
}

export function withExperimentsAsEvidence(all: Located[]): Located[] {
  const causes = new Map(all.map((each) => [each, all.find((cause) => explains(cause, each))]));
  return all
    .filter((each) => !causes.get(each))
    .map((cause) => {
      const experiment = all.find((each) => causes.get(each) === cause);
      if (!experiment) return cause;
      return {
        ...cause,
        addition: experiment.isEvidenceFor?.sentence,
        figures: [...cause.figures, ...experiment.figures],
        evidence: experiment.evidence,
        // The experiment finds the view that a rule about the call sees only the result of.
        edit:
          cause.edit ??
          (experiment.edit?.kind === 'transpose-not-view' ? experiment.edit : undefined),
        prove: cause.prove ?? (cause.isFixedByHiding ? experiment.prove : undefined),
      };
    });
}
