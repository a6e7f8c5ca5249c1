import { join } from 'node:path';
import { TARGET } from '../model/gpus';
import {
  type Call,
  type CallLayout,
  type Capture,
  CaptureError,
  type HeadLog,
  type Process,
  type Site,
} from './capture';
import { EVENTS_FILE } from './names';
import type { Counts, Flight, History } from './run-schema';
import { readElements } from './safetensors';
import { type CaptureEvent, type EventOf, type Manifest, ROLES } from './schema';
import { traitsInFormat1 } from './traits';

/** The limit for one layout, over all the events that add to it. */
const MAX_TENSORS = 256;

/** What a process writes beside its log. */
interface SideFiles {
  history?: History;
  counts?: Counts;
  flight?: Flight;
  readHeads?: HeadLog['read'];
}

export function emptyCapture(path: string, manifest: Manifest): Capture {
  const source = { read: readElements };
  return { path, manifest, processes: [], sites: [], calls: [], layouts: [], source };
}

export function newProcess(): Process {
  return {
    steps: 0,
    skippedSteps: 0,
    hasEnded: false,
    redirections: [],
    comparisons: [],
    experiments: [],
    operations: new Map(),
    survivedSteps: new Set(),
    failures: [],
    terminated: [],
    missing: [],
    kernels: [],
    probeErrors: [],
    weightOrigins: [],
    discardedOverflows: new Set(),
  };
}

/**
 * Adds one process's events, each with its line's number, to a capture. Its site and call ids are
 * renumbered to be unique.
 */
export function foldEvents(
  events: Iterable<[number, CaptureEvent]>,
  folder: string,
  capture: Capture,
  sideFiles: SideFiles = {},
): void {
  const outer = newProcess();
  capture.processes.push(outer);
  // Events between `test` and `test-end` belong to that test, not to the outer process.
  let process = outer;
  const owners = new Map<Site, Process>();
  const sites = new Map<number, Site>();
  const calls = new Map<number, Call>();
  const layouts = new Map<number, CallLayout>();
  const tokenLists: string[][][] = [];
  const known = <T>(items: Map<number, T>, id: number): T => {
    const item = items.get(id);
    if (!item)
      throw new CaptureError(`${join(folder, EVENTS_FILE)} is damaged (unknown id ${id}).`);
    return item;
  };

  const wholeOf = ({ cut }: Call): Call | undefined => calls.get(cut?.of ?? -1);

  for (const [time, event] of events) {
    switch (event.event) {
      case 'start':
        process.python = event.python;
        process.pythonVersion = event.pythonVersion;
        process.pid = event.pid;
        process.isWatched = event.watch;
        process.isFirst = event.isFirst;
        process.recordsEnd = event.recordsEnd;
        process.test = event.startedByTest;
        process.isStartedByTest = event.startedByTest !== undefined;
        break;
      case 'test': {
        const { python, pythonVersion, isWatched, recordsEnd, operations } = outer;
        process = { ...newProcess(), python, pythonVersion, isWatched, recordsEnd, operations };
        process.test = event.name;
        capture.processes.push(process);
        break;
      }
      case 'test-end': {
        const { steps = 0, skippedSteps = 0, lastTakenStep, exception } = event;
        Object.assign(process, { steps, skippedSteps, lastTakenStep, exception, hasEnded: true });
        process = outer;
        break;
      }
      case 'missing':
        outer.missing.push(event);
        break;
      case 'terminated':
        outer.terminated.push(event.pid);
        break;
      case 'rank':
        process.rank = event.rank;
        process.worldSize = event.of;
        break;
      case 'redirected':
        process.redirections.push(event.kind);
        break;
      case 'compared':
        process.comparisons.push(event);
        break;
      case 'experiment':
        process.experiments.push(event);
        break;
      case 'operations':
        for (const { line = -1, ...operation } of event.operations)
          outer.operations.set(operation.id, { ...operation, location: event.lines[line] });
        break;
      case 'traced':
        known(calls, event.call).traced = {
          ...event,
          file: event.file && join(folder, event.file),
        };
        break;
      case 'spoiled':
        process.spoiled ??= event;
        break;
      case 'retrace':
        process.isRetraced = true;
        break;
      case 'survived':
        process.survivedSteps.add(event.step);
        break;
      case 'received':
        process.receivedAt ??= event.step;
        break;
      case 'torch':
        process.torch = event;
        break;
      case 'compiled':
        process.compiledAs = event.standIn ? 'stand-ins' : 'compiled';
        process.compilation = event.inductor ?? process.compilation;
        break;
      case 'triton':
        // The tile model knows only NVIDIA and AMD targets.
        process.kernels.push(TARGET.test(event.target) ? event : { ...event, flex: undefined });
        break;
      case 'site': {
        const { name, module, location } = event;
        const site = { id: capture.sites.length, name, module, location, test: process.test };
        sites.set(event.id, site);
        owners.set(site, process);
        capture.sites.push(site);
        break;
      }
      case 'unreadable':
        Object.assign(known(sites, event.site), {
          unreadable: event.reason,
          unreadArguments: event.names,
          step: process.steps,
        });
        break;
      case 'replacement':
        (process.replacements ??= []).push(event);
        break;
      case 'call': {
        const site = known(sites, event.site);
        const traits = event.traits ?? traitsInFormat1(event.kind);
        const call: Call = {
          ...event,
          traits,
          id: capture.calls.length,
          site,
          process,
          time,
          stored: {},
        };
        if (process.isRetraced) call.isRerun = true;
        if (event.cut?.of !== undefined) markAsPartOf(call, known(calls, event.cut.of));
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
        // Drop the stored values: their layout is out of date, and new values may never be stored.
        for (const role of ROLES) if (event.tensors[role]) call.stored[role] = undefined;
        call.scale = event.scale ?? call.scale;
        call.hasMeasuredScale = event.scale !== undefined;
        call.isOpaque = event.isOpaque;
        if (event.softCap) call.variant = { ...call.variant, softCap: event.softCap };
        break;
      }
      case 'provenance': {
        const { queryTokens, keyTokens, ...provenance } = event;
        const [queries, keys] = [queryTokens, keyTokens].map((given) =>
          typeof given === 'number'
            ? tokenLists.at(given)
            : given && tokenLists[tokenLists.push(given) - 1],
        );
        const call = known(calls, event.call);
        call.provenance = provenance;
        if (queries ?? keys) call.tokens = { queries, keys };
        break;
      }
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
          time: wholeOf(call)?.backward?.time ?? time,
          lossScale: event.lossScale,
          maskedRowsIn: event.maskedRowsIn,
          overwritten: event.overwritten,
          hasOtherGradients: event.hasOtherGradients,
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
        // An exit handler may end the process once more, by os._exit.
        process.hasEnded = outer.hasEnded = true;
        outer.exception ??= event.exception;
        outer.status ??= event.status;
        outer.exitReason ??= event.reason;
        break;
    }
  }
  foldSideFiles(process, sites, sideFiles);
  if (sideFiles.readHeads) {
    const ids = new Map([...sites].map(([id, site]) => [site, id]));
    (capture.headLogs ??= []).push({ ids, read: sideFiles.readHeads });
  }
  for (const [site, { rank }] of owners) site.rank = rank;
  for (const call of calls.values()) call.origin ??= wholeOf(call)?.origin;
}

/** These files are written separately, so they may name a site that is not in the log yet. */
function foldSideFiles(process: Process, sites: Map<number, Site>, files: SideFiles): void {
  const { history, counts = history && countsIn(history), flight } = files;
  for (const { site: id, ...watched } of history?.sites ?? []) {
    const site = sites.get(id);
    if (site) site.watched = watched;
  }
  for (const [id, calls] of counts?.calls ?? []) {
    const site = sites.get(id);
    if (site) site.watched = { scores: [], gradients: [], ...site.watched, calls };
  }
  if (counts && counts.steps >= process.steps) {
    const { steps, skippedSteps, lastTakenStep } = counts;
    Object.assign(process, { steps, skippedSteps, lastTakenStep });
  }
  const [site, { step = process.steps, phase, lost } = {}] = [
    sites.get(flight?.site ?? -1),
    flight,
  ];
  if (site && phase && !process.hasEnded) process.inFlight = { site, step, phase };
  // The history can be a second behind. Steps since then count as not skipped.
  const since = Math.max(0, step - process.steps);
  if (counts && since > 0) process.callsCountedTo = process.steps;
  if (process.lastTakenStep !== undefined) process.lastTakenStep += since;
  process.steps += since;
  process.lost = lost;
}

function countsIn({ sites, ...steps }: History): Counts {
  return { ...steps, calls: sites.map(({ site, calls }) => [site, calls]) };
}

function markAsPartOf(part: Call, whole: Call): void {
  Object.assign(part, { isRepeat: true, time: whole.time });
  whole.hasCut = true;
}

/** A later backward's gradient takes the place of the first's. */
function extend(layout: CallLayout, { tensors, trials }: EventOf<'layout'>): void {
  const kept = layout.tensors.filter(({ name }) => tensors.every((added) => added.name !== name));
  layout.tensors = [...kept, ...tensors].slice(0, MAX_TENSORS);
  layout.trials = trials ?? layout.trials;
}

function repeatOf(call: Call, id: number): Call {
  const noGradients = {
    gradOut: undefined,
    dq: undefined,
    dk: undefined,
    dv: undefined,
    dbias: undefined,
    dsinks: undefined,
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
