/** Says which of a kernel's gradients are wrong, in what pattern, and which mistake would give them. */
import type { Call, TensorSource } from '../../../capture/capture';
import { listed } from '../../../model/format';
import { difference } from '../../../model/matrix';
import { QKV_GRADIENTS } from '../../../model/roles';
import type { Figure, Proof } from '../../../protocol/report';
import { TENSOR_NAMES } from '../../../text/names';
import { finiteDifferenceVerdicts } from '../../read/finite-differences';
import { groupsOf, groupWith, type HeadGroup, loadHeadGroup } from '../../read/head-group';
import { MISTAKES_WORK } from '../../read/sampling';
import { BackwardModel, type Mistake, mistakesFor } from '../../replay/backward-mistakes';
import { confirm, type Measure, workOfGroup } from '../../replay/compare';
import { ErrorMap, explains } from '../../replay/error-map';
import type { Fault } from '../../replay/fault';
import { prove } from '../../replay/proofs';
import { figure } from '../shared/wording';

export function nameRoles(roles: readonly (typeof QKV_GRADIENTS)[number][]): string {
  return `${listed(roles.map((role) => TENSOR_NAMES[role]))} ${roles.length > 1 ? 'are' : 'is'}`;
}

export function investigateBackward(
  fault: Fault,
  source: TensorSource,
): { sentences?: string[]; fix?: string | undefined; proof?: Proof | undefined } {
  const { call } = fault;
  const map = new ErrorMap(call, source, fault);
  const wrong = QKV_GRADIENTS.filter((role) => map.wrong(role).length > 0);
  const group = groupWith(groupsOf(call), fault);
  if (wrong.length === 0 || !group) return {};
  const right = QKV_GRADIENTS.filter((role) => map.of(role).length > 0 && !wrong.includes(role));
  const patterns = wrong.map((role) => ({ role, pattern: map.patternOf(role) }));
  const sentences = [...new Set(patterns.map(({ pattern }) => pattern?.where))].map((where) => {
    const roles = patterns
      .filter(({ pattern }) => pattern?.where === where)
      .map(({ role }) => role);
    return `${nameRoles(roles)} wrong${where ? ` ${where}` : ''}.`;
  });
  if (right.length > 0) sentences.push(`${nameRoles(right)} right.`);
  const advice = [...new Set(patterns.flatMap(({ pattern }) => pattern?.advice ?? []))].join(' ');

  const headGroup = loadHeadGroup(call, source, group);
  if (patterns.every(({ pattern }) => pattern?.factor)) {
    const proof = prove('that factor divided out', headGroup, ({ role, measured }) => {
      const factor = patterns.find((each) => each.role === role)?.pattern?.factor ?? 1;
      return measured.map((value) => value / factor);
    });
    return { sentences, fix: advice, proof };
  }
  const match = matchingMistake(headGroup);
  if (!match) return { sentences, fix: advice || undefined };
  return {
    sentences: [...sentences, `They match a backward pass that ${match.mistake.does}.`],
    fix: match.mistake.fix,
    proof: prove("that mistake's effect taken out of the kernel's gradients", headGroup, (each) =>
      each.state === 'wrong'
        ? difference(each.measured, difference(match.modelled(each), each.replayed))
        : each.measured,
    ),
  };
}

function matchingMistake(
  headGroup: HeadGroup,
): { mistake: Mistake; modelled: (measure: Measure) => Float64Array } | undefined {
  const { heads } = headGroup;
  const mistakes = mistakesFor(heads[0].head, heads.length).slice(
    0,
    MISTAKES_WORK / workOfGroup(headGroup),
  );
  if (mistakes.length === 0) return undefined;
  const wrong = confirm(headGroup).measures.filter(({ state }) => state === 'wrong');
  if (wrong.length === 0) return undefined;
  const models = heads.map(({ head }) => new BackwardModel(head));
  for (const mistake of mistakes) {
    const gradients = models.map((model, member) => model.gradients(mistake, member));
    const modelled = ({ role, members, measured }: Measure): Float64Array => {
      const own = QKV_GRADIENTS.find((each) => each === role) ?? 'dq';
      return Float64Array.from(measured, (_, at) =>
        members.reduce((sum, member) => sum + gradients[member][own][at], 0),
      );
    };
    if (wrong.every((each) => explains([each], modelled))) return { mistake, modelled };
  }
  return undefined;
}

export const USE_GRADCHECK =
  'Compare its backward with torch.autograd.gradcheck on a small input in float64.';

export function differenceFigures(call: Call): Figure[] {
  return finiteDifferenceVerdicts(call).wrong.map((role) =>
    figure(
      `gap between ${TENSOR_NAMES[role]} and finite differences of its own forward, over the larger`,
      call.slopes?.[role]?.error ?? NaN,
      'measured',
    ),
  );
}
