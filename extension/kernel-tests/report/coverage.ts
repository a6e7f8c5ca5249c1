/** What was found out about a kernel, what its sweep covered, and what it left out. */
import { counted, formatNumber, listed } from '../../model/format';
import { groupBy } from '../../model/group-by';
import { type AxisOrder, LAYOUT_PARAMETERS, type Parameter } from '../../model/kernel-input';
import type { KernelReport, Refusal } from '../../protocol/kernel-tests';
import { AXIS_NAMES, PARAMETER_NAMES } from '../../text/kernel-inputs';
import { describeRaised } from '../discover/problems';
import {
  argumentFor,
  configurationsOf,
  type Kernel,
  type MaskForm,
  NO_LIMIT,
  type WindowSide,
} from '../kernel';
import { type Explorer, isAlike } from '../rules/explorer';
import { parametersIn } from '../rules/learn';
import type { Space } from '../space';
import { describeRules } from './rule-text';

/** Under this many, a sweep has not tried each length once. */
const FEW_INPUTS = 30;

function axesOf(order: AxisOrder | MaskForm['axes']): string {
  return `(${order
    .split('')
    .map((letter) => AXIS_NAMES[letter])
    .join(', ')})`;
}

function describeScale({ factor, power }: Kernel['scale']): string {
  const number = formatNumber(factor, 4);
  return (
    { 0: number, [-0.5]: `${number}/sqrt(head dim)`, [-1]: `${number}/head dim` }[power] ??
    `${number} × head dim^${power}`
  );
}

function describeSide({ share, less }: WindowSide): string {
  if (!share) return 'all';
  return less >= NO_LIMIT ? 'none' : `w${share < 1 ? '/2' : ''}${less ? ' - 1' : ''}`;
}

export function foundOf(kernel: Kernel): string[] {
  const {
    axes,
    outAxes,
    base,
    corner,
    windows,
    ownWindow,
    ownSoftCap,
    mask,
    bias,
    innerDtype,
    triton,
  } = kernel;
  const nameOf = (role: Parameters<typeof argumentFor>[1]): string | undefined =>
    argumentFor(kernel, role)?.name;
  const [causal, scale] = [nameOf('causal'), argumentFor(kernel, 'scale')];
  const side = (keys: number): string => (keys >= NO_LIMIT ? 'all' : String(keys));
  const window = windows.full ?? windows.causal;
  const kinds = {
    keep: 'True shows a key',
    hide: 'True hides a key',
    add: 'it is added to the scores',
  };
  // A module may take one option both in its constructor and in its call.
  const left = [...groupBy(kernel.arguments, ({ name }) => name)]
    .filter(([, all]) => all.every(({ role, value }) => !role && !value))
    .map(([name]) => name);
  const configurations = configurationsOf(kernel).length;
  return [
    `Axes ${axesOf(axes)}${outAxes === axes ? '' : `; the output's are ${axesOf(outAxes)}`}`,
    (causal ? `Causal if ${causal} is set` : base.causal ? 'Causal' : 'Not causal') +
      ((causal ?? base.causal) ? `, from the ${corner}` : ''),
    kernel.decodes && 'A single query is the last position, as in decoding',
    scale
      ? `${kernel.dividesByScale ? 'Scores are divided by' : 'The scale is'} ${scale.name}${scale.default ? `, by default ${describeScale(kernel.scale)}` : ''}`
      : `Scale ${describeScale(kernel.scale)}`,
    window &&
      `${nameOf('window') ?? ''}=w shows ${describeSide(window.before)} keys before a query${windows.full ? ` and ${describeSide(window.after)} after` : ''}`,
    ownWindow &&
      `A window of ${side(ownWindow.before)} keys before a query${base.causal ? '' : ` and ${side(ownWindow.after)} after`}`,
    ownSoftCap && `Scores are capped at ${formatNumber(ownSoftCap, 4)}`,
    mask &&
      (mask.axes === 'b'
        ? `${nameOf('mask') ?? ''} counts each sample's keys`
        : `${nameOf('mask') ?? ''} is ${axesOf(mask.axes)}, and ${kinds[mask.kind]}`),
    bias &&
      nameOf('bias') &&
      `${nameOf('bias') ?? ''} is ${axesOf(bias.axes)}, and is added to the scores`,
    nameOf('offsets') && `Sequences are packed by ${nameOf('offsets') ?? ''}`,
    innerDtype && `Its errors on a round input are those of ${innerDtype}, so it is held to that`,
    configurations > 1 && counted(configurations, 'autotune configuration'),
    triton?.isInterpreted && "Run in Triton's interpreter",
    left.length > 0 && `Left at their defaults, or None: ${left.join(', ')}`,
  ].filter((each) => typeof each === 'string');
}

export function refusalsOf(explorer: Explorer): Refusal[] {
  const kinds = groupBy(explorer.refusals, (region) =>
    explorer.refusals.find(({ typical }) => isAlike(typical, region.typical)),
  );
  return [...kinds.values()].map((regions) => {
    const { raised } = regions[0].typical;
    return {
      when: describeRules(
        explorer,
        regions.map(({ rule }) => rule),
      ).replace(/^when /, ''),
      phase: raised.phase,
      message: describeRaised(raised).replace(/: $/, ''),
      count: explorer.runner.trials.filter((each) => isAlike(regions[0].typical, each)).length,
      file: raised.location?.file,
      line: raised.location?.line,
    };
  });
}

export function extentOf(
  explorer: Explorer,
): Pick<KernelReport, 'covered' | 'untested' | 'caveats'> {
  const { space, runner } = explorer;
  const { kernel, values } = space;
  const passed = runner.trials.filter((each) => each.state === 'passed');
  const varied = (Object.keys(values) as Parameter[]).filter((each) => values[each].length > 1);
  const seenIn = (trials: typeof runner.trials, parameter: Parameter): unknown[] =>
    values[parameter].filter((value) => trials.some(({ input }) => input[parameter] === value));
  const range = (parameter: Parameter): string => {
    const seen = seenIn(passed, parameter).map(String);
    if (parameter === 'configuration') return `${seen.length} of ${values.configuration.length}`;
    return typeof values[parameter][0] === 'number' && seen.length > 4
      ? `${seen.length} values from ${seen[0]} to ${seen.at(-1) ?? ''}`
      : seen.join(', ');
  };
  const layouts: Parameter[] = Object.values(LAYOUT_PARAMETERS).filter((each) =>
    varied.includes(each),
  );
  const hasAllLayouts = layouts.length > 1 && new Set(layouts.map(range)).size === 1;
  const refused = parametersIn(explorer.regions.flatMap(({ rule }) => rule));
  const unreached = varied.filter(
    (each) =>
      !refused.includes(each) &&
      (typeof values[each][0] !== 'number' || each === 'configuration') &&
      possibleValues(space, each).some((value) => !seenIn(runner.trials, each).includes(value)),
  );
  const { withoutBackward, innerDtype, triton, scale, stated, gaps } = kernel;
  const isUnusual = scale.factor !== 1 && stated.scale === undefined;
  return {
    covered:
      passed.length === 0
        ? []
        : varied
            .filter((each) => !hasAllLayouts || !layouts.slice(1).includes(each))
            .map(
              (each) =>
                `${hasAllLayouts && each === layouts[0] ? 'Layout of each tensor' : PARAMETER_NAMES[each]}: ${range(each)}`,
            ),
    untested: [
      ...(withoutBackward
        ? [`The backward pass was not tested: ${withoutBackward.replace(/\.$/, '')}.`]
        : []),
      ...gaps,
      ...(triton?.isInterpreted
        ? [
            "Triton's interpreter cannot show faults in bfloat16, races, or what depends on warps and stages.",
          ]
        : []),
      ...(passed.some(({ fillsEmptyRows }) => fillsEmptyRows)
        ? [
            'A query with no key gives numbers other than zeros. In such inputs, gradients were only checked to be finite.',
          ]
        : []),
      ...(unreached.length > 0
        ? [
            `Not every value was reached of: ${listed(unreached.map((each) => PARAMETER_NAMES[each].toLowerCase()))}.`,
          ]
        : []),
      ...(stated.skipped.length > 0 ? [`Its comment skips ${listed(stated.skipped)}.`] : []),
    ],
    caveats: [
      withoutBackward && 'the forward pass only',
      gaps.length > 0 && 'some of its options were not tested',
      innerDtype && `it rounds as ${innerDtype} does`,
      isUnusual && `its scale of ${describeScale(scale)} is unusual`,
      runner.trials.filter(({ state }) => state !== 'refused').length < FEW_INPUTS &&
        'too few for a full sweep',
    ].filter((each) => typeof each === 'string'),
  };
}

/** Some make no difference to this kernel, as a layout that its axes leave contiguous. */
function possibleValues(space: Space, parameter: Parameter): unknown[] {
  const { kernel, values } = space;
  const several = {
    ...kernel.base,
    batch: Math.max(...values.batch),
    keyHeads: Math.max(...values.keyHeads),
  };
  return values[parameter].filter(
    (value) => space.possible(space.moved(several, [parameter], value))[parameter] === value,
  );
}
