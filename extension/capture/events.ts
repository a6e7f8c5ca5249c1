import { join } from 'node:path';
import * as z from 'zod';
import {
  type Call,
  type CallLayout,
  type Capture,
  CaptureError,
  type Process,
  type Site,
} from './capture';
import { type CaptureEvent, type EventOf, eventSchema, ROLES } from './schema';

export const EVENTS_FILE = 'events.jsonl';

/** A last line with no newline was cut off by a crash, or is still being written. */
export function parseEvents(text: string, file: string): CaptureEvent[] {
  return text
    .split('\n')
    .slice(0, -1)
    .flatMap((line, index) =>
      line.trim() ? [parseJson(eventSchema, line, `${file}, line ${index + 1}`)] : [],
    );
}

export function parseJson<T>(schema: z.ZodType<T>, text: string, where: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch (error) {
    const issue = error instanceof z.ZodError ? error.issues[0] : undefined;
    const cause = issue ? `${issue.path.join('.')}: ${issue.message}` : 'not valid JSON';
    throw new CaptureError(`${where} is damaged (${cause}).`);
  }
}

export function newProcess(): Process {
  return {
    steps: 0,
    skippedSteps: 0,
    usedCompile: false,
    failures: [],
    kernels: [],
    probeErrors: [],
    weightOrigins: [],
    discardedOverflows: new Set(),
  };
}

/** Adds one process's events to a capture. Its site and call ids are renumbered to be unique. */
export function foldEvents(events: CaptureEvent[], folder: string, capture: Capture): void {
  const process = newProcess();
  const sites = new Map<number, Site>();
  const calls = new Map<number, Call>();
  const layouts = new Map<number, CallLayout>();
  const known = <T>(items: Map<number, T>, id: number): T => {
    const item = items.get(id);
    if (!item)
      throw new CaptureError(`${join(folder, EVENTS_FILE)} is damaged (unknown id ${id}).`);
    return item;
  };

  events.forEach((event, time) => {
    switch (event.event) {
      case 'start':
        process.python = event.python;
        process.pythonVersion = event.pythonVersion;
        break;
      case 'torch':
        process.torch = event;
        break;
      case 'compiled':
        process.usedCompile = true;
        process.compilation = event.inductor ?? process.compilation;
        break;
      case 'triton':
        process.kernels.push(event);
        break;
      case 'site': {
        const { name, module, location } = event;
        const site = { id: capture.sites.length, name, module, location };
        sites.set(event.id, site);
        capture.sites.push(site);
        break;
      }
      case 'unreadable':
        Object.assign(known(sites, event.site), { unreadable: event.reason, step: process.steps });
        break;
      case 'call': {
        const site = known(sites, event.site);
        const call = { ...event, id: capture.calls.length, site, process, time, stored: {} };
        calls.set(event.id, call);
        capture.calls.push(call);
        break;
      }
      case 'return': {
        const call = known(calls, event.call);
        call.backend = event.backend;
        call.tensors.out = event.tensors.out;
        break;
      }
      case 'recovered': {
        const call = known(calls, event.call);
        Object.assign(call.tensors, event.tensors);
        call.scale = event.scale ?? call.scale;
        call.isOpaque = event.isOpaque;
        if (event.softCap) call.variant = { ...call.variant, softCap: event.softCap };
        break;
      }
      case 'provenance':
        known(calls, event.call).provenance = event;
        break;
      case 'environment':
        process.environment = { ...process.environment, ...event };
        break;
      case 'layout': {
        const earlier = layouts.get(event.id);
        if (earlier) {
          extend(earlier, event);
          break;
        }
        const call = event.call === undefined ? undefined : known(calls, event.call);
        const site = known(sites, event.site);
        const layout = { ...event, id: capture.layouts.length, site, call, process, time };
        if (call) call.layout = layout;
        layouts.set(event.id, layout);
        capture.layouts.push(layout);
        break;
      }
      case 'slopes':
        known(calls, event.call).slopes = event.roles;
        break;
      case 'failure': {
        const call = event.call === undefined ? undefined : known(calls, event.call);
        process.failures.push({ ...event, site: known(sites, event.site), call });
        break;
      }
      case 'backward': {
        let call = known(calls, event.call);
        if (call.backward) {
          call = repeatOf(call, capture.calls.length);
          calls.set(event.call, call);
          capture.calls.push(call);
        }
        call.backward = {
          step: event.step,
          time,
          lossScale: event.lossScale,
          maskedRowsIn: event.maskedRowsIn,
          overwritten: event.overwritten,
        };
        Object.assign(call.tensors, event.tensors);
        break;
      }
      case 'raise':
        known(calls, event.call).raised = event;
        break;
      case 'stored':
        for (const role of ROLES) {
          const entry = event.tensors[role];
          if (entry)
            known(calls, event.call).stored[role] = { ...entry, path: join(folder, event.file) };
        }
        break;
      case 'over-budget':
        known(calls, event.call).overBudget = true;
        break;
      case 'origin':
        if (event.call === undefined) process.weightOrigins.push(event);
        else known(calls, event.call).origin = event;
        break;
      case 'step':
        process.steps = event.step + 1;
        process.skippedSteps += Number(event.skipped);
        if (!event.skipped) process.lastTakenStep = event.step;
        if (event.discardedOverflow) process.discardedOverflows.add(event.step);
        break;
      case 'backward-failed':
        process.backwardException ??= event.exception;
        break;
      case 'stop':
        process.stoppedFor = event.reason;
        break;
      case 'probe-error':
        process.probeErrors.push(event.message);
        break;
      case 'end':
        process.exception = event.exception;
        break;
    }
  });
  capture.processes.push(process);
}

/** A later backward's gradient takes the place of the first's. */
function extend(layout: CallLayout, { tensors, trials }: EventOf<'layout'>): void {
  const kept = layout.tensors.filter(({ name }) => tensors.every((added) => added.name !== name));
  layout.tensors = [...kept, ...tensors];
  layout.trials = trials ?? layout.trials;
}

function repeatOf(call: Call, id: number): Call {
  const noGradients = {
    gradOut: undefined,
    dq: undefined,
    dk: undefined,
    dv: undefined,
    dbias: undefined,
  };
  return {
    ...call,
    id,
    isRepeat: true,
    origin: undefined,
    slopes: undefined,
    tensors: { ...call.tensors, ...noGradients },
    stored: { ...call.stored, ...noGradients },
  };
}
