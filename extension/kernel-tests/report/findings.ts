/** One finding for each fault. */
import type { SourceLine } from '../../capture/schema';
import { type FindingCode, pageOf } from '../../model/finding-codes';
import { counted, formatError, formatNumber, listed } from '../../model/format';
import { GRADIENT_ROLES } from '../../model/roles';
import type { KernelEvidence, ResultName } from '../../protocol/kernel-tests';
import type { Figure, Finding } from '../../protocol/report';
import { describeInput } from '../../text/kernel-inputs';
import { TENSOR_NAMES } from '../../text/names';
import { describeRaised } from '../discover/problems';
import { wrongIn } from '../judge';
import { configurationsOf, describeConfiguration } from '../kernel';
import { type Explorer, isAlike } from '../rules/explorer';
import { holds, parametersIn } from '../rules/learn';
import { costOf } from '../runner';
import { sourceOf } from '../source';
import type { Diagnosed } from './diagnosis';
import { adviceFor } from './advice';
import { describeRules, describeSpread } from './rule-text';

const RESULTS = ['out', ...GRADIENT_ROLES] as const;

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

function namesOf(tensors: ResultName[]): string {
  // A wrong output spoils its gradients, which need no mention.
  const names = (tensors.includes('out') ? (['out'] as const) : tensors).map(
    (each) => TENSOR_NAMES[each],
  );
  return `${listed(names).replace(/^the/, 'The')} ${names.length > 1 ? 'are' : 'is'}`;
}

function whatHappens(
  { cause, region: { smallest, isFlaky }, accesses }: Diagnosed,
  tensors: ResultName[],
): string {
  const { symptom, reply } = smallest;
  const pass = `The ${symptom.phase} pass`;
  const isNaN = Object.values(symptom.wrong).some(({ isNonfinite }) => isNonfinite);
  switch (cause) {
    case 'values':
      return `${namesOf(tensors)} ${isNaN ? 'NaN or Inf' : 'wrong'}`;
    case 'unwritten':
      return `${namesOf(tensors)} left with uninitialized memory`;
    case 'out-of-bounds':
      if (tensors.length > 0) return `${namesOf(tensors)} wrong`;
      return `${pass} ${accesses.at(0)?.operation === 'load' ? 'reads' : 'writes'} outside a tensor`;
    case 'overwritten':
      return `${pass} overwrites ${listed(reply.changed.map(({ name }) => name.replace('grad_out', 'grad_output')))}`;
    case 'varies':
      return `${namesOf(tensors)} wrong, and not the same in each run of one input${isFlaky ? '' : ','}`;
    case 'shape':
      return 'The output has the wrong shape';
    case 'raised':
      return 'The backward pass raises an error';
    case 'crash':
      return `${pass} crashes`;
    case 'hang':
      return `${pass} does not end`;
  }
}

function explanationOf(
  { cause, region: { smallest }, accesses }: Diagnosed,
  tensors: ResultName[],
): string | undefined {
  const { reply } = smallest;
  const access = accesses.at(0);
  const reach = access && `This ${access.operation} reaches outside ${access.pointer}.`;
  switch (cause) {
    case 'out-of-bounds':
      if (!access)
        return reply.changed.length > 0
          ? `It writes outside ${reply.changed[0].name}.`
          : 'It depends on memory outside its inputs.';
      return tensors.length > 0 || access.operation === 'store'
        ? reach
        : `${reach} The results were right, but on a GPU such a read can crash.`;
    case 'unwritten':
      return 'A tensor from torch.empty is used where nothing was written to it.';

    case 'shape':
      return `It is [${reply.tensors.out?.shape.join(', ') ?? ''}] for a v of [${reply.tensors.v?.shape.join(', ') ?? ''}].`;
    case 'raised':
      return (
        reply.raised &&
        `The forward pass took the same input. ${describeRaised(reply.raised).replace(/\.?$/, '.')}`
      );
    case 'crash':
    case 'hang':
      return [reply.ended && `It ended with ${reply.ended.detail}.`, reach]
        .filter(Boolean)
        .join(' ');
    default:
      return access && `In some inputs this ${access.operation} reaches outside ${access.pointer}.`;
  }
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
  if (has('empty row') || input.mask === 'empty row') return 'masked-row';
  if (has('packing') && input.packing !== 'none') return 'nested-offsets';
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

function errorFigures(wrong: Diagnosed['region']['smallest']['symptom']['wrong']): Figure[] {
  return RESULTS.flatMap((role): Figure[] => {
    const spread = wrong[role];
    if (!spread) return [];
    const { isNonfinite, distance, size } = spread;
    const name = TENSOR_NAMES[role];
    if (isNonfinite) return [{ label: `in ${name}`, value: 'NaN or Inf', basis: 'measured' }];
    return size > 1e-6 * distance
      ? [
          {
            label: `error of ${name} against float64`,
            value: formatError(distance / size),
            basis: 'replayed',
          },
        ]
      : [
          {
            label: `norm of ${name}, which should be 0`,
            value: formatNumber(distance),
            basis: 'replayed',
          },
        ];
  });
}

/** How the rule did on the inputs that were run after it was stated, and on all. */
function testsOf(
  explorer: Explorer,
  group: Diagnosed[],
  takesTheRest: boolean,
): { sentences: string[]; figures: Figure[] } {
  const regions = group.map(({ region }) => region);
  if (regions[0].isFlaky) return { sentences: [], figures: [] };
  const statedAt = Math.max(...regions.map((each) => each.statedAt));
  const meets = ({ input }: { input: (typeof regions)[number]['smallest']['input'] }): boolean =>
    regions.some(({ rule }) => holds(rule, input));
  const { alike, unlike } = explorer.examplesFor(
    regions.reduce((a, b) => (explorer.faults.indexOf(b) < explorer.faults.indexOf(a) ? b : a)),
  );
  const [failing, exceptions] = [alike.filter(meets), unlike.filter(meets)];
  const passing = unlike.filter((each) => !meets(each));
  const rest = takesTheRest ? alike.filter((each) => !explorer.regionOf(each)) : [];
  const fresh = [...failing, ...passing].filter(({ id }) => id >= statedAt).length;
  const count = (label: string, value: number): Figure => ({ label, value, basis: 'measured' });
  return {
    sentences: [
      exceptions.length > 0
        ? `The rule is not exact: ${counted(exceptions.length, 'input')} met it and passed, and ${failing.length} failed.`
        : fresh > 0 && regions.every(({ isComplete }) => isComplete)
          ? `The rule predicted ${counted(fresh, 'fresh input')}.`
          : 'The sweep ended before this rule was tested on enough fresh inputs.',
      ...(rest.length > 0
        ? [`Outside it, ${counted(rest.length, 'other input')} failed in the same pass.`]
        : []),
    ],
    figures: [
      count('inputs meet the rule and fail', failing.length),
      count('inputs do not meet it and pass', passing.length),
    ],
  };
}

/** The worst head's error, as if it were spread over all heads. */
function wholeErrorOf({ input, symptom }: Diagnosed['region']['smallest']): number | undefined {
  const heads = input.batch * input.keyHeads * input.group;
  const errors = Object.values(symptom.wrong).map(
    ({ distance, size }) => distance / size / Math.sqrt(heads),
  );
  return errors.length > 0 && errors.every(Number.isFinite) ? Math.max(...errors) : undefined;
}
