import { withQueries } from '../../../kernels/masking';
import { replayReference } from '../../../kernels/reference';
import { selectRows } from '../../../kernels/rows';
import { formatError, formatNumber } from '../../model/format';
import { difference, normOf } from '../../model/matrix';
import type { Proof } from '../../protocol/report';
import { CallReader } from '../read/call-reader';
import { affordableRows } from '../read/sampling';
import type { InspectedCall } from '../replay/inspected';
import { backendOf, modelError } from '../replay/proofs';
import { forEachCall } from './rule';
import { editAt } from './shared/edits';
import { figure } from './shared/wording';

export const dropoutInEval = forEachCall((subject) => {
  const { dropout, evaluating, written, site } = subject.call;
  if (dropout === 0 || !evaluating) return undefined;
  const own = written
    ? 'Pass training=self.training to F.dropout, whose default is True.'
    : 'Pass a dropout of 0.0 unless self.training: the function does not know the mode.';
  return {
    code: 'dropout-in-eval',
    severity: 'warning',
    title: 'dropout is on in eval mode',
    message: `attention drops ${formatNumber(100 * dropout)}% of its weights while ${evaluating === 'own' ? 'the module is in eval mode' : 'the model is in eval mode, because eval() never reached the module that drops them'}, so evaluation is noisy.`,
    fix:
      evaluating === 'own'
        ? own
        : 'Make that module in __init__ and keep it as an attribute or in an nn.ModuleList, not in forward or a plain list.',
    edit:
      evaluating === 'own'
        ? editAt(written?.dropoutAt ?? site.location, { kind: 'dropout-in-training' })
        : undefined,
    location: written?.dropoutAt,
    figures: [figure('dropout probability', dropout, 'measured')],
    prove: () => prove(subject),
  };
});

/** Only where the replay with dropout gave the call's output is dropout known to be the difference. */
function prove({ call, source, check }: InspectedCall): Proof | undefined {
  if (check.compared === 'nothing') return undefined;
  const reader = new CallReader(call, source);
  const index = { sample: 0, head: 0 };
  const whole = reader.head(index);
  const rows = affordableRows(whole);
  const head = withQueries({ ...whole, dropout: undefined, gradOut: undefined }, rows);
  const { out } = replayReference(head);
  const measured = selectRows(reader.matrix('out', index), head.valueDim, rows);
  const after = modelError(backendOf(call), call, head);
  if (!after.isCorrect) return undefined;
  return {
    change: 'dropout 0',
    measure: 'the noise in the output',
    before: formatError(normOf(difference(measured, out)) / normOf(out)),
    after: formatError(after.of('out')),
  };
}
