/** `attnscope backends`: the backend table of a capture's calls. */
import type { Call, Capture } from '../../capture/capture';
import { usage } from '../../common/problems';
import { backendTable } from '../../model/backends/table';
import type { BackendReport, BackendsRequest } from '../../protocol/layouts';
import { deviceOf } from '../read/backends';
import { questionOf } from '../read/call-form';
import { nameOf, placeOf } from '../read/places';

export function backendReportOf(capture: Capture, request: BackendsRequest): BackendReport {
  const entries = new Map<string, BackendReport['calls'][number]>();
  for (const call of chosenCalls(capture, request.call)) {
    const device = request.gpu ?? deviceOf(call);
    if (!device)
      throw usage(`The rules do not cover ${questionOf(call).ranOn}.`, 'Name a GPU with --gpu.');
    const { form, versions } = questionOf(call);
    const table = backendTable(form, device, { ...versions, ...request.versions });
    const place = placeOf(call.site.location);
    // Layers and lengths that meet the same rules on the same line are listed once.
    const outcomes = table.rows.flatMap(({ forward, backward }) =>
      [forward, backward].map(({ state, breaches }) => [state, breaches.map(({ rule }) => rule)]),
    );
    const key = JSON.stringify([place, outcomes]);
    const entry = {
      call: call.id,
      step: call.step,
      name: nameOf(call.site),
      ...place,
      form,
      table,
    };
    if (!entries.has(key)) entries.set(key, entry);
  }
  return { version: 1, calls: [...entries.values()] };
}

function chosenCalls({ calls }: Capture, id: number | undefined): Call[] {
  if (calls.length === 0)
    throw usage(
      'The capture holds no attention call that could be read.',
      'Run attnscope report on it to see why.',
    );
  if (id === undefined) return calls.filter(({ layout }) => layout);
  if (id < calls.length) return [calls[id]];
  throw usage(`The capture has no call ${id}.`, `Its calls are 0 to ${calls.length - 1}.`);
}
