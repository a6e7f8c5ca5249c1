/** The candidates, and the notes, that come from kernels' tiles. */
import type { Capture, Process, Site } from '../../../capture/capture';
import type { TritonKernel } from '../../../capture/schema';
import { grouped } from '../../../model/format';
import type { Gpu } from '../../../model/gpus';
import { groupBy } from '../../../model/group-by';
import { describeOutcome, describeTiles } from '../../../model/tiles/wording';
import { isSameLine } from '../../read/places';
import { type Compiled, fatalKernelOf, ownKernelsOf } from '../../read/tiles/kernels';
import { tiledOf } from '../../read/tiles/subjects';
import { formKey, type Tiled } from '../../read/tiles/tiled';
import { asCandidate, type Candidate } from '../candidate';
import { editAt } from '../edits';
import { flexCrash, flexForecast, type Outlook, outlookOn } from './flex';
import { overflowCrash, overflowElsewhere } from './own-kernel';

export interface Tilings {
  tiled: Tiled[];
  compiled: Compiled[];
  candidates: Candidate[];
  notes: string[];
}

interface Planned extends Tiled {
  /** Its place among the overview's tilings. */
  at: number;
  outlooks: Outlook[];
}

export function tilingsOf(capture: Capture, gpu: Gpu | undefined): Tilings {
  const [tiled, compiled] = [tiledOf(capture), ownKernelsOf(capture)];
  const flex = tiled.flatMap((each, at) =>
    each.isFlex ? [{ ...each, at, outlooks: outlookOn(each, gpu) }] : [],
  );
  const ofFlex = flex.map((each) => flexCandidates(each, flex, gpu));
  const explained = flex.filter((_, at) => ofFlex[at].some(({ isCrash }) => isCrash));
  const unexplained = capture.processes.filter((process) =>
    explained.every((each) => each.process !== process),
  );
  const candidates = [
    ...ofFlex.flat(),
    ...unexplained.flatMap((process) => crashIn(process, compiled)),
    ...(gpu ? forecastFor(gpu, compiled) : []),
  ];
  return { tiled, compiled, candidates, notes: gpu ? notesOn(flex, gpu) : [] };
}

function flexCandidates(own: Planned, all: Planned[], gpu: Gpu | undefined): Candidate[] {
  const { site, calls, process, subject } = own;
  // Options that suit one form of a call may not suit another that its line makes.
  const isEditable = (): boolean =>
    calls.length > 0 &&
    all.every(
      (each) =>
        !isSameLine(each.site.location, site.location) ||
        formKey(each.subject.call) === formKey(subject.call),
    );
  const claims = [flexCrash(own) ?? [], flexForecast(own, own.outlooks, gpu)].flat();
  return claims.flatMap(({ direction, options, ...claim }) => {
    const call = claim.isCrash ? calls.at(-1) : calls.at(0);
    return asCandidate(claim, {
      site,
      call: call?.id,
      step: call?.step ?? process.steps,
      time: call?.time ?? 0,
      tiles: { subject: own.at, direction },
      edit:
        options && isEditable()
          ? editAt(site.location, { kind: 'kernel-options', options })
          : undefined,
    });
  });
}

/** A kernel that is launched outside any attention call has no site of the capture's. */
const siteFor = (name: string, location: Site['location']): Site => ({ id: -1, name, location });

function crashIn(process: Process, compiled: Compiled[]): Candidate[] {
  const { exception, steps } = process;
  const kernel = fatalKernelOf(process);
  const ownKernel = compiled.findIndex((each) => each.kernel === kernel);
  return asCandidate(overflowCrash(process, kernel), {
    site: siteFor(kernel?.name ?? 'A Triton kernel', kernel?.location ?? exception?.location),
    call: undefined,
    step: steps,
    time: Infinity,
    tiles: ownKernel < 0 ? undefined : { ownKernel },
  });
}

/** The same for all configurations among which an autotuner chooses. */
function tuningOf({ name, constants, tuned = [] }: TritonKernel): string {
  return JSON.stringify([name, Object.entries(constants).filter(([key]) => !tuned.includes(key))]);
}

function forecastFor(gpu: Gpu, compiled: Compiled[]): Candidate[] {
  const tunings = groupBy(compiled, ({ kernel }) => tuningOf(kernel));
  return compiled.flatMap((each, ownKernel) => {
    const { name, location, step } = each.kernel;
    const siblings = tunings.get(tuningOf(each.kernel)) ?? [];
    const at = { site: siteFor(name, location), call: undefined, step, time: each.own.bytes };
    return asCandidate(overflowElsewhere(each, siblings, gpu), { ...at, tiles: { ownKernel } });
  });
}

/** Says what was predicted, also where nothing is wrong. */
function notesOn(flex: Planned[], gpu: Gpu): string[] {
  const notes = flex.flatMap((each) =>
    each.outlooks.flatMap(({ question: { direction, call }, plan }) => {
      const { fit, remarks } = plan;
      const detail = fit
        ? ` (${describeTiles(fit.tiles)}; ${grouped(fit.footprint.bytes)} bytes, ${fit.footprint.basis})`
        : '';
      return [
        `On ${gpu.name}, flex_attention's ${direction} in ${call.dtype} at head dim ${call.qkDim} ${describeOutcome(plan)}${detail}.`,
        ...remarks,
        ...each.subject.remarks,
      ];
    }),
  );
  if (flex.some(({ calls }) => calls.some((call) => call.flex?.unfused)))
    notes.unshift('flex_attention ran unfused on the CPU, in place of its GPU kernel.');
  return [...new Set(notes)];
}
