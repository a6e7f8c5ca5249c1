/** Says which of a kernel's gradients are wrong, in what pattern, and which mistake would give them. */
import type { TensorSource } from '../../../capture/capture';
import { QKV_GRADIENTS } from '../../../model/roles';
import { formatError, listed } from '../../../model/format';
import { difference } from '../../../model/matrix';
import type { Proof } from '../../../protocol/report';
import { TENSOR_NAMES } from '../../../text/names';
import { groupsOf, groupWith, type HeadGroup, loadHeadGroup } from '../../read/head-group';
import { MODEL_WORK } from '../../read/sampling';
import { confirm, errorRank, type Measure, workOfGroup } from '../../replay/compare';
import type { Fault } from '../../replay/fault';
import { BackwardModel, type Mistake, mistakesFor } from '../../replay/kernel/backward-mistakes';
import { ErrorMap, explains } from '../../replay/kernel/error-map';
import type { Insight } from '../cause';

const MISTAKES_WORK = 20 * MODEL_WORK;

export function nameRoles(roles: readonly (typeof QKV_GRADIENTS)[number][]): string {
  return `${listed(roles.map((role) => TENSOR_NAMES[role]))} ${roles.length > 1 ? 'are' : 'is'}`;
}

export function investigateBackward(fault: Fault, source: TensorSource): Insight {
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

/** Judges the corrected results as the kernel's own were judged. */
export function prove(
  change: string,
  headGroup: HeadGroup,
  corrected: (measure: Measure) => Measure['measured'],
): Proof | undefined {
  if (workOfGroup(headGroup) > MISTAKES_WORK) return undefined;
  const { measures } = confirm(headGroup);
  const after = confirm({
    ...headGroup,
    results: measures.map((each) => ({ ...each, measured: corrected(each) })),
  }).measures;
  const wrong = [...measures.keys()].filter((at) => measures[at].state === 'wrong');
  if (wrong.length === 0 || after.some(({ state }) => state !== 'agrees')) return undefined;
  const worst = wrong.reduce((a, b) => (errorRank(measures[b]) > errorRank(measures[a]) ? b : a));
  return {
    change,
    measure: `the error of ${TENSOR_NAMES[measures[worst].role]}`,
    before: formatError(measures[worst].error),
    after: formatError(after[worst].error),
  };
}
