/** Differences in rotary positions. */
import type { Operation } from '../../capture/operation-schema';
import { formatNumber, listed } from '../../model/format';
import type { Both, CauseCode } from '../../protocol/comparison';
import { countOf } from '../trace/trace';
import { type Candidate, type Context, given, isNear, named } from './candidate';
import { type Orders, projectionOf } from './head-causes';
import { errorOf, isInOrder } from './heads';
import { type Input, INPUTS, type Model, rotationIn, withInputs } from './recipe';
import { anglesOf, baseOf, measurable, type Rotation } from './rotation';

/** One model's rotary step: its own operations, and those that made its sines and cosines. */
export interface RotaryCode {
  rotation: Rotation;
  step: Operation[];
  tables: Operation[];
}

interface Difference {
  message: string;
  /** Takes B's rotation as it is by then. */
  undo: (rotation: Rotation) => Partial<Rotation>;
  suspects: (code: RotaryCode) => (Operation | undefined)[];
}

interface Pair {
  rotations: Both<Rotation>;
  tolerance: number;
  /** B's projection has its dimensions in another order. */
  isPermuted: boolean;
}

const DIFFERENCES: [CauseCode, (pair: Pair) => Difference | undefined][] = [
  ['rotary-pairing', pairing],
  ['rotary-direction', direction],
  ['rotary-frequencies', frequencies],
  ['position-offset', positions],
];

export function rotaryCauses({ models, tolerance }: Context, orders: Orders): Candidate[] {
  const found = DIFFERENCES.flatMap(([code, differenceIn]): Candidate[] => {
    const byRole = new Map(
      INPUTS.flatMap((role) => {
        const [a, b] = models.map(({ recipe }) => rotationIn(recipe[role].steps));
        const isPermuted = !isInOrder(orders[role].dims);
        const difference = a && b && differenceIn({ rotations: [a, b], tolerance, isPermuted });
        return difference ? [[role, difference] as const] : [];
      }),
    );
    const [roles, first] = [[...byRole.keys()], [...byRole.values()].at(0)];
    if (!first) return [];
    const isAll = roles.includes('q') && roles.includes('k');
    return [
      {
        code,
        message: isAll ? first.message : `For ${listed(roles)}, ${first.message}`,
        undo: (recipe) =>
          withInputs(recipe, roles, ({ steps }, role) => ({
            steps: steps.map((step) =>
              step.kind === 'rotary'
                ? {
                    ...step,
                    rotation: { ...step.rotation, ...byRole.get(role)?.undo(step.rotation) },
                  }
                : step,
            ),
          })),
        suspects: (model) => {
          const own = rotaryCodeOf(model, roles[0]);
          return own
            ? [
                ...first.suspects(own),
                ...own.step,
                ...own.tables.filter(({ name }) => name !== 'to'),
              ]
            : [];
        },
      },
    ];
  });
  return [...missing(models, orders), ...found];
}

export function rotaryCodeOf({ recipe, trace }: Model, role: Input): RotaryCode | undefined {
  const step = recipe[role].steps.find((each) => each.kind === 'rotary');
  if (!step) return undefined;
  const tables = trace.constantsOf(step.operations).filter(({ location }) => location);
  return { rotation: step.rotation, step: step.operations, tables };
}

function missing([a, b]: Both<Model>, orders: Orders): Candidate[] {
  const has = ({ recipe }: Model, role: Input): boolean =>
    rotationIn(recipe[role].steps) !== undefined;
  const lacking = INPUTS.filter((role) => has(a, role) && !has(b, role));
  const extra = INPUTS.filter((role) => has(b, role) && !has(a, role));
  const roles = [...lacking, ...extra];
  if (roles.length === 0) return [];
  const inOrderOfB = (rotation: Rotation, role: Input): Rotation =>
    isInOrder(orders[role].dims)
      ? rotation
      : { ...rotation, ...pairedAs(rotation, opposite(rotation)) };
  return [
    {
      code: 'rotary-missing',
      message: [
        lacking.length > 0 && `B does not apply rotary positions to ${listed(lacking)}, and A does`,
        extra.length > 0 && `B applies rotary positions to ${listed(extra)}, and A does not`,
      ]
        .filter(Boolean)
        .join('; '),
      undo: (recipe) =>
        withInputs(recipe, roles, ({ steps }, role) => ({
          steps: [
            ...steps.filter(({ kind }) => kind !== 'rotary'),
            ...a.recipe[role].steps.flatMap((step) =>
              step.kind === 'rotary' ? { ...step, rotation: inOrderOfB(step.rotation, role) } : [],
            ),
          ],
        })),
      suspects: (model) => {
        const [role] = roles;
        const own = rotaryCodeOf(model, role)?.step.toReversed() ?? [];
        // It belongs before a cache, and before grouped heads are repeated.
        const path = model.paths[role];
        const end = path.findIndex(({ name }) => /repeat|expand|tile|setitem|copy|put/.test(name));
        return [
          ...own,
          ...path.slice(0, end < 0 ? undefined : end).reverse(),
          projectionOf(model, role),
        ];
      },
    },
  ];
}

function opposite({ pairing: own }: Rotation): Rotation['pairing'] {
  return own === 'halves' ? 'neighbours' : 'halves';
}

function pairedAs(rotation: Rotation, wanted: Rotation['pairing']): Partial<Rotation> {
  const written = rotation.written === rotation.pairing ? wanted : rotation.written;
  return { pairing: wanted, written, table: written, angles: undefined };
}

function pairing({ rotations: [a, b], isPermuted }: Pair): Difference | undefined {
  const wanted = isPermuted ? opposite(a) : a.pairing;
  const isTableWrong = b.table !== b.written;
  if (b.pairing === wanted && !isTableWrong) return undefined;
  let message = `B pairs rotary dimensions as ${b.pairing}, A as ${a.pairing}`;
  if (b.pairing === wanted)
    message = `B pairs rotary dimensions as ${b.pairing}, but lays its sines and cosines out as ${b.table}`;
  else if (isPermuted)
    message = `B pairs rotary dimensions as ${b.pairing}, but its projection is permuted to suit ${wanted}`;
  return {
    message,
    undo: (rotation) => pairedAs(rotation, wanted),
    suspects: ({ rotation, step, tables }) =>
      b.pairing === wanted
        ? named(tables, /cat|repeat|stack|tile/).reverse()
        : step.filter(({ shape }) => shape.at(-1) !== rotation.size),
  };
}

function direction({ rotations: [a, b] }: Pair): Difference | undefined {
  const undo = (): Partial<Rotation> => ({ direction: a.direction, phase: a.phase });
  if (a.phase !== b.phase) {
    return {
      message: 'B has its rotary sines where A has the cosines',
      undo,
      suspects: ({ step }) => named(step, /mul$/),
    };
  }
  if (a.direction.join() === b.direction.join()) return undefined;
  return {
    message:
      b.direction[0] === b.direction[1]
        ? 'B rotates in the opposite direction to A'
        : 'B gives both sines of a rotary pair the same sign, where A negates one',
    undo,
    suspects: ({ step, tables }) => [
      ...named(tables, /^neg|conj/).filter(({ shape }) => shape.length > 1),
      ...named(step, /^i?sub$/),
      ...named(step, /^neg/),
      ...named(step, /cat|stack/),
    ],
  };
}

function frequencies({ rotations: [a, b], tolerance }: Pair): Difference | undefined {
  const undo = (): Partial<Rotation> => {
    const { start, size, amplitude, angles } = a;
    return { start, size, amplitude, angles, frequencies: a.frequencies };
  };
  const powers = ({ tables }: RotaryCode): Operation[] => named(tables, /pow|^exp$|logspace/);
  if (a.size !== b.size || a.start !== b.start) {
    const [inA, inB] = [a, b].map(({ start, size }) => `${start} to ${start + size - 1}`);
    return {
      message: `B rotates dimensions ${inB} of each head, and A ${inA}`,
      undo,
      suspects: ({ step }) => step,
    };
  }
  const [ours, theirs] = [a, b].map((each) => [Float64Array.from(each.frequencies.map(Math.sqrt))]);
  const isIrregular = [a, b].some(({ angles }) => angles) && !haveSameAngles(a, b, tolerance);
  if (errorOf(ours, theirs) <= tolerance && !isIrregular) {
    if (isNear(a.amplitude, b.amplitude, tolerance)) return undefined;
    return {
      message: `B multiplies its rotary sines and cosines by ${formatNumber(b.amplitude, 4)}, and A by ${formatNumber(a.amplitude, 4)}`,
      undo,
      suspects: ({ rotation, tables }) => [
        ...given(tables, [rotation.amplitude]),
        ...named(tables, /cos|polar/),
      ],
    };
  }
  const [baseA, baseB] = [a, b].map((each) => (each.angles ? undefined : baseOf(each, tolerance)));
  const ratio = b.frequencies[0] / a.frequencies[0];
  const suspects = (code: RotaryCode): Operation[] => {
    const base = baseOf(code.rotation, tolerance) ?? NaN;
    const scalings = isNear(ratio, 1, tolerance) ? [] : given(code.tables, [ratio, 1 / ratio]);
    return [...scalings.reverse(), ...given(code.tables, [base], 0.1), ...powers(code)];
  };
  if (baseA && baseB && !isNear(baseA, baseB, 0.02 + 10 * tolerance)) {
    const [inA, inB] = [baseA, baseB].map((base) =>
      Number(base.toPrecision(tolerance > 1e-3 ? 1 : 3)).toLocaleString('en'),
    );
    return { message: `B's rotary base is ${inB}, and A's ${inA}`, undo, suspects };
  }
  const changed = a.frequencies.filter(
    (each, at) => !isNear(each, b.frequencies[at], 0.02 + tolerance),
  );
  const last = a.frequencies.findLastIndex(
    (each, at) => Math.min(each, b.frequencies[at]) > measurable(tolerance),
  );
  const lowest = b.frequencies[last] / a.frequencies[last];
  let message = `${changed.length} of B's ${b.frequencies.length} rotary frequencies differ from A's, the low ones by a factor of ${formatNumber(lowest, 3)}`;
  if (isIrregular)
    message = "B's rotary angles differ from A's, and are not positions times frequencies in both";
  else if (baseA && baseB)
    message = `B's rotary frequencies are ${formatNumber(ratio, 3)} times A's`;
  return { message, undo, suspects };
}

function haveSameAngles(a: Rotation, b: Rotation, tolerance: number): boolean {
  const [ours, theirs] = [a, b].map((each) => [
    anglesOf(each).map(Math.sin),
    anglesOf(each).map(Math.cos),
  ]);
  return errorOf(ours, theirs) <= tolerance;
}

function positions({ rotations: [a, b] }: Pair): Difference | undefined {
  const at = a.positions.findIndex((position, token) => position !== b.positions[token]);
  if (at < 0 || a.angles || b.angles) return undefined;
  const offsets = new Set(a.positions.map((position, token) => b.positions[token] - position));
  return {
    message:
      offsets.size === 1
        ? `B's rotary positions start at ${b.positions[0]}, and A's at ${a.positions[0]}`
        : `B gives rotary position ${b.positions[at]} to a token that has position ${a.positions[at]} in A`,
    undo: () => ({ positions: a.positions }),
    suspects: ({ rotation, tables }) =>
      positionSuspects(tables, rotation.positions[0], rotation.size / 2),
  };
}

/** `tables` made the positions, and perhaps `frequencies` frequencies. */
export function positionSuspects(tables: Operation[], first: number, frequencies = 0): Operation[] {
  const shifts = named(tables, /arange|add|sub|getitem/);
  const counts = named(tables, /arange|cumsum|tensor$/).filter(
    (each) => each.location && countOf(each) !== frequencies,
  );
  // Positions that start at 0 may come from the top of a table that was made for many more.
  const slices = named(tables, /getitem/).filter((each) => !each.numbers && countOf(each) > 1);
  const isPartOfTable = ({ parents, shape }: Operation): boolean =>
    tables.some(
      (table) =>
        table.id === parents[0] &&
        table.shape.length > 1 &&
        table.shape[0] > shape[0] &&
        parents.length === 1,
    );
  return [
    ...given(shifts, [first], 0),
    ...slices.filter(isPartOfTable),
    ...counts.reverse(),
    ...slices,
  ];
}
