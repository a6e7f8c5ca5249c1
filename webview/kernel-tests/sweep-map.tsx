/** Which inputs passed and failed, over two of their parameters. */
import type { JSX, TargetedKeyboardEvent } from 'preact';
import { groupBy } from '../../extension/model/group-by';
import type { Parameter } from '../../extension/model/kernel-input';
import type { Sweep, SweptInput } from '../../extension/protocol/kernel-tests';
import { PARAMETER_NAMES } from '../../extension/text/kernel-inputs';
import { Dropdown, optionsOf } from '../controls';
import { ARROWS } from '../matrix/pan-and-zoom';
import type { ViewProps } from '../view';

const STATES = ['failed', 'passed', 'refused'] as const;
const MARKS = { failed: '×', passed: '', refused: '–' };
const KEYS = { failed: 'Failed', passed: 'Passed', refused: 'Refused' };

export function SweepMap({ overview, selection, select }: ViewProps): JSX.Element | null {
  const { sweep, calls } = overview;
  if (!sweep) return null;
  const varied = (Object.keys(PARAMETER_NAMES) as Parameter[]).filter(
    (each) => valuesOf(sweep, each).length > 1,
  );
  const usual = [
    ...new Set([
      ...(selection.finding?.evidence.parameters ?? []),
      ...varied,
      'keys',
      'queries',
    ] as const),
  ];
  const [across, down] = selection.mapAxes ?? usual;
  const [columns, rows] = [across, down].map((each) => valuesOf(sweep, each));
  const cells = groupBy([...sweep.inputs.keys()], (at) =>
    [down, across].map((each) => sweep.inputs[at].input[each]).join(),
  );
  const labelOf = (parameter: Parameter, value: unknown): string =>
    parameter === 'configuration' ? (sweep.configurations.at(Number(value)) ?? '') : String(value);
  const open = (inputs: number[]): void => {
    const rank = (at: number): number => {
      const { state, input } = sweep.inputs[at];
      const differing = varied.filter((each) => input[each] !== sweep.base[each]).length;
      return (
        100 * STATES.indexOf(state) + (calls.some(({ call }) => call === at) ? 0 : 50) + differing
      );
    };
    const input = inputs.reduce((a, b) => (rank(b) < rank(a) ? b : a));
    select({
      input,
      call: calls.find(({ call }) => call === input),
      view: 'heatmap',
      region: undefined,
    });
  };
  const options = optionsOf(
    [...new Set([...varied, across, down])],
    (each) => PARAMETER_NAMES[each],
  );
  const isWide = columns.length <= 8;
  return (
    <section aria-label="Pass and fail map">
      <div class="toolbar">
        <Dropdown
          label="Across"
          value={across}
          options={options}
          onChange={(each) => {
            select({ mapAxes: [each, down] });
          }}
        />
        <Dropdown
          label="Down"
          value={down}
          options={options}
          onChange={(each) => {
            select({ mapAxes: [across, each] });
          }}
        />
      </div>
      <p class="remark">
        A cell holds every input with those two values. Click it to open the plainest, a failing one
        first.
      </p>
      <div class="sweep-scroll">
        <table class={isWide ? 'sweep wide' : 'sweep'} onKeyDown={moveFocus}>
          <tr>
            <td />
            {columns.map((value) => (
              <th scope="col">
                <span>{labelOf(across, value)}</span>
              </th>
            ))}
          </tr>
          {rows.map((row) => (
            <tr>
              <th scope="row">{labelOf(down, row)}</th>
              {columns.map((column) => {
                const inputs = cells.get([row, column].join()) ?? [];
                const where = `${PARAMETER_NAMES[across]} ${labelOf(across, column)}, ${PARAMETER_NAMES[down].toLowerCase()} ${labelOf(down, row)}`;
                return (
                  <td>
                    {inputs.length > 0 && (
                      <Cell
                        where={where}
                        inputs={inputs.map((at) => sweep.inputs[at])}
                        isChosen={inputs.includes(selection.input)}
                        onClick={() => {
                          open(inputs);
                        }}
                      />
                    )}
                  </td>
                );
              })}
            </tr>
          ))}
        </table>
      </div>
      <ul class="sweep-keys">
        {STATES.map((state) => (
          <li>
            <span class="sweep-cell" aria-hidden="true">
              <span class={state}>{MARKS[state]}</span>
            </span>
            {KEYS[state]}: {sweep.inputs.filter((each) => each.state === state).length}
          </li>
        ))}
      </ul>
    </section>
  );
}

function valuesOf({ inputs, base }: Sweep, parameter: Parameter): unknown[] {
  const values = [
    ...new Set([base, ...inputs.map(({ input }) => input)].map((input) => input[parameter])),
  ];
  return values.sort((a, b) => Number(a) - Number(b) || 0);
}

interface CellProps {
  where: string;
  inputs: SweptInput[];
  /** It holds the input that the other tabs show. Tab stops only there. */
  isChosen: boolean;
  onClick: () => void;
}

function Cell({ where, inputs, isChosen, onClick }: CellProps): JSX.Element {
  const counts = STATES.map(
    (state) => [state, inputs.filter((each) => each.state === state).length] as const,
  ).filter(([, count]) => count > 0);
  const title = `${where}: ${counts.map(([state, count]) => `${count} ${state}`).join(', ')}`;
  return (
    <button
      class="sweep-cell"
      title={title}
      aria-label={title}
      aria-current={isChosen}
      tabIndex={isChosen ? 0 : -1}
      onClick={onClick}
    >
      {counts.map(([state, count]) => (
        <span class={state} style={{ flexGrow: count }}>
          {MARKS[state]}
        </span>
      ))}
    </button>
  );
}

/** To the next cell in that direction that has inputs. */
function moveFocus(event: TargetedKeyboardEvent<HTMLTableElement>): void {
  const [step, cell] = [ARROWS[event.key], (event.target as HTMLElement).closest('td')];
  if (!step || !cell) return;
  event.preventDefault();
  const [row, column] = [(cell.parentElement as HTMLTableRowElement).rowIndex, cell.cellIndex];
  const buttons = [...event.currentTarget.querySelectorAll('button')].map((button) => {
    const other = button.parentElement as HTMLTableCellElement;
    const [down, across] = [
      (other.parentElement as HTMLTableRowElement).rowIndex - row,
      other.cellIndex - column,
    ];
    return {
      button,
      ahead: down * step[0] + across * step[1],
      aside: Math.abs(down * step[1] + across * step[0]),
    };
  });
  buttons
    .filter(({ ahead }) => ahead > 0)
    .sort((a, b) => a.ahead + 3 * a.aside - (b.ahead + 3 * b.aside))
    .at(0)
    ?.button.focus();
}
