/** The candidates, and the notes, that come from kernels' tiles. */
import type { Capture, Process, Site } from '../../capture/capture';
import type { TritonKernel } from '../../capture/schema';
import type { Gpu } from '../../model/gpus';
import { describeOutcome, describeTiles, grouped } from '../../model/tiles/wording';
import type { Candidate } from '../candidates';
import { flexCrash, flexForecast, outlookOn } from '../causes/shared-memory/flex';
import { overflowCrash, overflowElsewhere } from '../causes/shared-memory/own-kernel';
import { asCandidate } from '../claims';
import { type Compiled, fatalKernelOf, ownKernelsOf } from './kernels';
import { type Tiled, tiledOf } from './subjects';

export interface Tilings {
  tiled: Tiled[];
  compiled: Compiled[];
  candidates: Candidate[];
  notes: string[];
}

export function tilingsOf(capture: Capture, gpu: Gpu | undefined): Tilings {
  const [tiled, compiled] = [tiledOf(capture), ownKernelsOf(capture)];
  const ofFlex = tiled.flatMap((each, subject) => {
    if (!each.isFlex) return [];
    const { site, calls, process } = each;
    const claims = [flexCrash(each) ?? [], flexForecast(each, gpu)].flat();
    return claims.flatMap(({ direction, ...claim }) => {
      const call = claim.isCrash ? calls.at(-1) : calls.at(0);
      const at = { site, call: call?.id, step: call?.step ?? process.steps, time: call?.time ?? 0 };
      return asCandidate(claim, { ...at, tiles: { subject, direction } }).map((candidate) => ({
        ...{ candidate, process },
      }));
    });
  });
  const unexplained = capture.processes.filter((process) =>
    ofFlex.every((each) => each.process !== process || !each.candidate.isCrash),
  );
  const candidates = [
    ...ofFlex.map(({ candidate }) => candidate),
    ...unexplained.flatMap((process) => crashIn(process, compiled)),
    ...(gpu ? forecastFor(gpu, compiled) : []),
  ];
  return { tiled, compiled, candidates, notes: gpu ? notesOn(tiled, gpu) : [] };
}

/** A kernel that is launched outside any attention call has no site of the capture's. */
const siteFor = (name: string, location: Site['location']): Site => ({ id: -1, name, location });

function crashIn(process: Process, compiled: Compiled[]): Candidate[] {
  const { exception, steps } = process;
  const kernel = fatalKernelOf(process);
  const ownKernel = compiled.findIndex((each) => each.kernel === kernel);
  return asCandidate(overflowCrash(process, kernel), {
    site: siteFor(kernel?.name ?? 'A Triton kernel', kernel?.location ?? exception?.location),
    ...{ call: undefined, step: steps, time: Infinity },
    tiles: ownKernel < 0 ? undefined : { ownKernel },
  });
}

/** The same for all configurations among which an autotuner chooses. */
function tuningOf({ name, constants, tuned = [] }: TritonKernel): string {
  return JSON.stringify([name, Object.entries(constants).filter(([key]) => !tuned.includes(key))]);
}

function forecastFor(gpu: Gpu, compiled: Compiled[]): Candidate[] {
  const tunings = compiled.map(({ kernel }) => tuningOf(kernel));
  return compiled.flatMap((each, ownKernel) => {
    const { name, location, step } = each.kernel;
    const siblings = compiled.filter((_, at) => tunings[at] === tunings[ownKernel]);
    const at = { site: siteFor(name, location), call: undefined, step, time: each.own.bytes };
    return asCandidate(overflowElsewhere(each, siblings, gpu), { ...at, tiles: { ownKernel } });
  });
}

/** Says what was predicted, also where nothing is wrong. */
function notesOn(tiled: Tiled[], gpu: Gpu): string[] {
  const flex = tiled.filter(({ isFlex }) => isFlex);
  const notes = flex.flatMap((each) =>
    outlookOn(each, gpu).flatMap(({ question: { direction, call }, plan }) => {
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
