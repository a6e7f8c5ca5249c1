import type { JSX } from 'preact';
import { backendTable } from '../../extension/model/backends/table';
import type { BackendRow } from '../../extension/model/backends/types';
import { findGpu, type Gpu, GPUS } from '../../extension/model/gpus';
import type { BackendQuestion } from '../../extension/protocol/layouts';
import {
  describeForm,
  describeRelease,
  describeSelection,
  describeVerdict,
  unknownReasonsIn,
  violationsIn,
} from '../../extension/text/backends';
import { Dropdown, optionsOf } from '../controls';
import { Remarks } from '../remarks';
import { useKept } from '../kept';

const MARKS = { takes: '✓', refuses: '✗', fails: '✗', unknown: '?' };

interface Props {
  question: BackendQuestion;
  /** The device to begin with. */
  gpu: string | undefined;
  /** Extra GPUs that are not in the built-in table. */
  own: Gpu[];
  callChoice: JSX.Element;
}

export function BackendsView({ question, gpu, own, callChoice }: Props): JSX.Element {
  const { form, versions, ranOn } = question;
  const first = gpu === 'cpu' ? 'CPU' : (findGpu(gpu ?? ranOn, own)?.name ?? 'A100');
  const [device, setDevice] = useKept('device', first);
  const names = new Set(['CPU', ...GPUS.map(({ name }) => name), first]);
  const { rows, notes } = backendTable(form, findGpu(device, own) ?? 'cpu', versions);
  return (
    <div class="backends">
      <div class="toolbar">
        {callChoice}
        <Dropdown
          label="Device"
          value={device}
          options={optionsOf([...names])}
          onChange={setDevice}
        />
      </div>
      <p class="remark">{describeForm(form)}. Predicted from each library's rules, not run.</p>
      <table>
        <thead>
          <tr>
            <th scope="col">Backend</th>
            <th scope="col">Forward</th>
            <th scope="col">Backward</th>
          </tr>
        </thead>
        {rows.map((row) => (
          <Row row={row} />
        ))}
      </table>
      <Remarks of={notes} />
    </div>
  );
}

function Row({ row }: { row: BackendRow }): JSX.Element {
  const status = describeSelection(row);
  return (
    <tbody class={row.isPicked ? 'picked' : undefined}>
      <tr>
        <th scope="row">
          {row.name} <span class="quiet">{describeRelease(row)}</span>{' '}
          {status && <span class="badge">{status}</span>}
        </th>
        {[row.forward, row.backward].map((verdict) => (
          <td class={`verdict ${verdict.state}`}>
            {MARKS[verdict.state]} {describeVerdict(verdict)}
          </td>
        ))}
      </tr>
      {violationsIn(row).map(({ inBackward, reason, change, source, rule }) => (
        <tr>
          <td colSpan={3} class="violation">
            <details>
              <summary>
                {inBackward && 'In backward, '}
                {reason}. <em>{change}</em>
              </summary>
              Rule {rule}, from {source}.
            </details>
          </td>
        </tr>
      ))}
      {unknownReasonsIn(row).map((why) => (
        <tr>
          <td colSpan={3} class="violation quiet">
            {why}.
          </td>
        </tr>
      ))}
    </tbody>
  );
}
