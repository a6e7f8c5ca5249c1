import { MISSING_DERIVATIVE, missingDerivativeIn } from '../../errors/derivatives';
import { doubtOfPlace, type Interpretation, type KnownError } from './known-error';
import { NEST_A_LIST } from './nested-split';

/** On a dense tensor PyTorch differentiates these, so the error proves a nested one. */
const VIEW = /^aten::(narrow|chunk|split|split_with_sizes)$/;

export const missingDerivative: KnownError = {
  signature: MISSING_DERIVATIVE,

  explain(occurrence) {
    const missing = missingDerivativeIn(occurrence.match[0], occurrence.proximity === 'attention');
    if (!missing) return { because: 'does not name its operation' };
    const { name, isAttention, lacks, fix } = missing;
    if (VIEW.test(name))
      return {
        ...lacking(
          `${name} has a derivative on dense tensors, so this is a view of a nested one, which PyTorch cannot differentiate.`,
          name.endsWith('narrow')
            ? NEST_A_LIST
            : 'Split each item while it is dense, and nest a Python list of the parts with torch.nested.as_nested_tensor.',
        ),
        check: 'A check finds the line that made the view, and draws its offsets.',
      };
    const uncertainty = isAttention ? undefined : doubtOfPlace(occurrence);
    return { ...lacking(`${lacks.replace(/^a /, 'A ')}.`, fix), uncertainty };
  },
};

function lacking(message: string, fix: string): Interpretation {
  return {
    causes: [{ code: 'no-derivative', title: 'a derivative does not exist', message, fix }],
  };
}
