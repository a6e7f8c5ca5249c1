/** One finding for each fault. */
import type { SourceLine } from '../../capture/schema';
import { type FindingCode, pageOf } from '../../model/finding-codes';
import type { KernelEvidence, ResultName } from '../../protocol/kernel-tests';
import type { Finding } from '../../protocol/report';
import { describeInput } from '../../text/kernel-inputs';
import { RESULTS, wrongIn } from '../judge';
import { configurationsOf, describeConfiguration } from '../kernel';
import { type Explorer, isAlike } from '../rules/explorer';
import { parametersIn } from '../rules/learn';
import { costOf } from '../runner';
import { sourceOf } from '../source';
import type { Diagnosed } from './diagnosis';
import { adviceFor } from './advice';
import { errorFigures, testsOf, wholeErrorOf } from './figures';
import { describeRules, describeSpread } from './rule-text';
import { explanationOf, namesOf, whatHappens } from './symptom-text';

export function findingsOf(explorer: Explorer, faults: Diagnosed[], seed: number): Finding[] {
  const groups: Diagnosed[][] = [];
  for (const fault of faults) {
    const group = groups.find((each) => each.some((other) => isOneFault(fault, other)));
    if (group) group.push(fault);
    else groups.push([fault]);
  }
  const isForward = ([{ region }]: Diagnosed[]): number =>
    Number(region.typical.symptom.phase === 'forward');
  return groups
    .map((group) =>
      group.sort(
        (a, b) =>
          a.region.rule.length - b.region.rule.length || b.failures.length - a.failures.length,
      ),
    )
    .sort((a, b) => isForward(b) - isForward(a))
    .map((group, at, all) => {
      const isFirstOfItsKind =
        all.findIndex(([each]) => isAlike(each.region.typical, group[0].region.typical)) === at;
      return findingOf(explorer, group, seed, isFirstOfItsKind);
    });
}

/** One mistake can fail under several rules, as when both q and k are taken to be contiguous. */
function isOneFault(one: Diagnosed, other: Diagnosed): boolean {
  if (!isAlike(one.region.typical, other.region.typical)) return false;
  const [lines, others] = [one, other].map(({ accesses, line }) => [
    ...accesses.map(({ location }) => location.line),
    ...(line ? [line.line] : []),
  ]);
  if (lines.some((line) => others.includes(line))) return true;
  const [a, b] = [one, other].map(({ region }) =>
    region.rule.filter(
      ({ text, topic }) => topic !== 'option' && !text.endsWith('length is above 1'),
    ),
  );
  const [topicsOfA, topicsOfB] = [a, b].map((rule) =>
    [...new Set(rule.map(({ topic }) => topic))].sort().join(),
  );
  const [wrong, otherWrong] = [one, other].map(({ region }) => wrongIn(region.typical.symptom)[0]);
  const isElsewhere = lines.length > 0 && others.length > 0 && topicsOfA !== 'layout';
  return (
    wrong === otherWrong &&
    !isElsewhere &&
    (a.some((each) => b.includes(each)) || (topicsOfA === topicsOfB && a.length > 0))
  );
}

function findingOf(
  explorer: Explorer,
  group: Diagnosed[],
  seed: number,
  takesTheRest: boolean,
): Finding {
  const { kernel } = explorer.space;
  const [fault] = group;
  const { region, cause, accesses } = fault;
  const { smallest } = group
    .map((each) => each.region)
    .reduce((a, b) =>
      costOf(b.smallest.input) < costOf(a.smallest.input) && b.rule.length <= a.rule.length ? b : a,
    );
  const { input, symptom, reply } = smallest;
  const rules = group.map((each) => each.region.rule);
  const reduced = group.flatMap((each) => [each.region.smallest, each.region.typical]);
  const tensors = RESULTS.filter((role) => reduced.some((each) => each.symptom.wrong[role]));
  const when = region.isFlaky ? 'in some runs of one input' : describeRules(explorer, rules);
  const spread =
    group.length === 1 && !region.isFlaky
      ? describeSpread(explorer, region, fault.failures)
      : undefined;
  const headline = `${whatHappens(fault, tensors)}${region.isFlaky ? '' : ` ${when}`}${spread ? `, ${spread}` : ''}`;
  const description = describeInput(input, configurationsOf(kernel).map(describeConfiguration));
  const { source, call } = sourceOf(kernel, input, seed, !kernel.withoutBackward);
  const code = codeOf(fault, tensors);
  const [first] = wrongIn(symptom) as (ResultName | undefined)[];
  const wrong = first && symptom.wrong[first];
  const { place, related } = placesOf(explorer, group, tensors);
  const tested = testsOf(explorer, group, takesTheRest);
  const evidence: KernelEvidence = {
    smallest: { ...input, description, code: `${source}\nout = ${call}` },
    when: [when.replace(/^when /, ''), spread].filter(Boolean).join(', '),
    tensors,
    cause,
    error: wholeErrorOf(smallest),
    parameters: parametersIn(rules.flat()),
  };
  const isHarmless =
    cause === 'out-of-bounds' &&
    tensors.length === 0 &&
    reply.changed.length === 0 &&
    accesses.every(({ operation }) => operation === 'load');
  return {
    code,
    severity: isHarmless ? 'warning' : 'error',
    file: place.file,
    line: place.line,
    title: headline,
    message: [
      `${headline}.`,
      explanationOf(fault, tensors),
      `${region.isComplete && !region.isFlaky ? 'Smallest failing input' : 'One failing input'}: ${description}.`,
      ...tested.sentences,
    ]
      .filter(Boolean)
      .join(' '),
    evidence: {
      ...evidence,
      call: smallest.id,
      step: 0,
      module: null,
      ...(wrong && { ...wrong.worst, row: wrong.rows.at(0)?.[0] ?? 0, tensor: first }),
      figures: [...errorFigures(smallest.symptom.wrong), ...tested.figures],
    },
    related,
    fix: { summary: adviceFor(fault, code), verified: false },
    docs: pageOf(code),
  };
}

function codeOf(
  { cause, region: { rule, smallest } }: Diagnosed,
  tensors: ResultName[],
): FindingCode {
  if (cause === 'crash' || cause === 'hang') return 'kernel-crash';
  if (cause === 'overwritten') return 'inplace-modified';
  if (cause === 'out-of-bounds' && tensors.length === 0) return 'out-of-bounds';
  const has = (topic: string): boolean => rule.some((each) => each.topic === topic);
  const { input, symptom } = smallest;
  if (has('layout')) return 'stride-mismatch';
  const isPacked = input.packing !== 'none';
  // An empty row that is finite is excused, so wrong finite numbers come from the offsets.
  const isFinite = Object.values(symptom.wrong).every(({ isNonfinite }) => !isNonfinite);
  if (has('empty row') && isPacked && isFinite) return 'nested-offsets';
  if (has('empty row') || input.mask === 'empty row') return 'masked-row';
  if (has('packing') && isPacked) return 'nested-offsets';
  if (input.values !== 'normal')
    return input.dtype === 'float16' && rule.some(({ parameters }) => parameters.includes('dtype'))
      ? 'half-overflow'
      : 'logit-range';
  return symptom.phase === 'forward' ? 'wrong-output' : 'wrong-gradient';
}

function placesOf(
  { space }: Explorer,
  group: Diagnosed[],
  tensors: ResultName[],
): { place: SourceLine; related: Finding['related'] } {
  const { definition, forward, backward } = space.kernel.subject;
  const [{ line, region }] = group;
  const { reply, symptom } = region.smallest;
  const accesses = group.flatMap((each) => each.accesses);
  const pass = (symptom.phase === 'backward' ? backward : undefined) ?? forward ?? definition;
  const stored = tensors.length > 0 ? reply.origins[tensors[0]]?.stored : undefined;
  const raised = symptom.cause === 'raised' ? reply.raised?.location : undefined;
  const place = line ?? accesses.at(0)?.location ?? raised ?? reply.ended?.stack.at(0) ?? pass;
  const others: [SourceLine | undefined, string][] = [
    ...accesses.map(({ location, operation, pointer }): [SourceLine, string] => [
      location,
      `This ${operation} reaches outside ${pointer} too.`,
    ]),
    [stored, `${namesOf(tensors.slice(0, 1))} stored here.`],
    [pass, `The ${symptom.phase} pass begins here.`],
  ];
  const seen = new Set([`${place.file}:${place.line}`]);
  const related = others.flatMap(([at, message]) =>
    at && seen.size < seen.add(`${at.file}:${at.line}`).size
      ? [{ file: at.file, line: at.line, message }]
      : [],
  );
  return { place, related };
}
