/** Says which of a kernel's gradients are wrong, in what pattern, and which mistake would give them. */
import type { TensorSource } from '../../capture/capture';
import { formatError, listed } from '../../model/format';
import { difference } from '../../model/matrix';
import { QKV_GRADIENTS, TENSOR_NAMES } from '../../protocol/heatmap';
import type { Proof } from '../../protocol/report';
import type { Insight } from '../causes/cause';
import { confirm, gravityOf, type Measure, MODEL_WORK, workOfSpecimen } from '../compare';
import type { Fault } from '../fault';
import { groupsOf, groupWith, loadSpecimen, type Specimen } from '../specimen';
import { BackwardModel, type Mistake, mistakesFor } from './backward-mistakes';
import { ErrorMap, explains } from './error-map';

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

  const specimen = loadSpecimen(call, source, group);
  if (patterns.every(({ pattern }) => pattern?.factor)) {
    const proof = prove('that factor divided out', specimen, ({ role, measured }) => {
      const factor = patterns.find((each) => each.role === role)?.pattern?.factor ?? 1;
      return measured.map((value) => value / factor);
    });
    return { sentences, fix: advice, proof };
  }
  const match = matchingMistake(specimen);
  if (!match) return { sentences, fix: advice || undefined };
  return {
    sentences: [...sentences, `They match a backward pass that ${match.mistake.does}.`],
    fix: match.mistake.fix,
    proof: prove("that mistake's effect taken out of the kernel's gradients", specimen, (each) =>
      each.state === 'wrong'
        ? difference(each.measured, difference(match.modelled(each), each.replayed))
        : each.measured,
    ),
  };
}

function matchingMistake(
  specimen: Specimen,
): { mistake: Mistake; modelled: (measure: Measure) => Float64Array } | undefined {
  const { heads } = specimen;
  const mistakes = mistakesFor(heads[0].head, heads.length).slice(
    0,
    MISTAKES_WORK / workOfSpecimen(specimen),
  );
  if (mistakes.length === 0) return undefined;
  const wrong = confirm(specimen).measures.filter(({ state }) => state === 'wrong');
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
  specimen: Specimen,
  corrected: (measure: Measure) => Measure['measured'],
): Proof | undefined {
  if (workOfSpecimen(specimen) > MISTAKES_WORK) return undefined;
  const { measures } = confirm(specimen);
  const after = confirm({
    ...specimen,
    results: measures.map((each) => ({ ...each, measured: corrected(each) })),
  }).measures;
  const wrong = [...measures.keys()].filter((at) => measures[at].state === 'wrong');
  if (wrong.length === 0 || after.some(({ state }) => state !== 'agrees')) return undefined;
  const worst = wrong.reduce((a, b) => (gravityOf(measures[b]) > gravityOf(measures[a]) ? b : a));
  return {
    change,
    measure: `the error of ${TENSOR_NAMES[measures[worst].role]}`,
    before: formatError(measures[worst].error),
    after: formatError(after[worst].error),
  };
}
