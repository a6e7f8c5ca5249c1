/** NaN or Inf in weights or their gradients that no attention call accounts for. */
import type { Process } from '../../../capture/capture';
import type { Origin } from '../../../capture/schema';
import { groupBy } from '../../../model/group-by';
import { describeStuck, scalingExcuses, stuckSince } from '../../read/loss-scale';
import { ignores } from '../../read/places';
import { type Fault, firstNonfinite, wasSurvived } from '../../replay/fault';
import { describeRanks } from '../../replay/ranks';
import { type Detection, type Rule, siteNamed } from '../rule';
import { describeOrigin, fixFor } from '../shared/origins';

export const nonfiniteElsewhere: Rule = ({
  capture: { processes, calls },
  firstNonfinite: roots,
}) => {
  const inAttention = calls.flatMap((call) => firstNonfinite(call) ?? []);
  return [...groupBy(processes, ({ test }) => test).values()].flatMap((ranks) => {
    const isOwn = ({ call }: Fault): boolean => ranks.includes(call.process);
    const ownRoots = roots.filter(isOwn);
    const stepsInAttention = new Set(inAttention.filter(isOwn).map(({ step }) => step));
    const isAccountedFor = ({ step, kind }: Origin): boolean => {
      const isInWeights =
        kind === 'leaf' || ranks.some(({ spoiled }) => (spoiled?.step ?? Infinity) < step);
      // An earlier fault spoiled the weights, or a later finding traces its NaN back to here.
      const explains = (root: Fault): boolean =>
        root.step < step ? isInWeights && !wasSurvived(root) : root.kind !== 'produced';
      return stepsInAttention.has(step) || ownRoots.some(explains);
    };
    const isSilenced = ({ location }: Origin): boolean => ignores(location, 'nonfinite-grad');
    const traced = [false, true].flatMap(
      (wanted) =>
        inGradients(ranks, (origin) => isSilenced(origin) !== wanted || isAccountedFor(origin)) ??
        [],
    );
    return traced.length === 0 && ownRoots.every(wasSurvived) ? withoutOrigin(ranks) : traced;
  });
};

function inWeights(
  process: Process,
  step: number,
  location?: Origin['location'],
): Omit<Detection, 'title' | 'message' | 'fix'> {
  const at = { site: siteNamed('the weights', location, process), step, time: Infinity };
  return { code: 'nonfinite-grad', severity: 'error', figures: [], location, at };
}

function inGradients(
  ranks: Process[],
  isLeftOut: (origin: Origin) => boolean,
): Detection | undefined {
  const isFault = (process: Process, origin: Origin): boolean =>
    !scalingExcuses(process, origin.step, origin.lossScale) && !isLeftOut(origin);
  const firsts = ranks
    .flatMap((process) => {
      const own = process.weightOrigins.filter((each) => isFault(process, each));
      // A forward pass in a light step leaves no lines.
      const origin = own.find(({ location }) => location) ?? own.at(0);
      return origin ? [{ process, origin }] : [];
    })
    .sort((a, b) => a.origin.step - b.origin.step);
  if (firsts.length === 0) return undefined;
  const [{ process, origin }] = firsts;
  const { step, location } = origin;
  const began = firsts.flatMap((each) =>
    each.origin.step === step ? (each.process.rank ?? []) : [],
  );
  const where = began.length > 0 ? `, beginning on ${describeRanks(began)}` : '';
  const value = origin.value === 'nan' ? 'NaN' : 'Inf';
  const since = stuckSince(process);
  return {
    ...inWeights(process, step, location),
    title: `gradients outside attention are ${value} at step ${step}`,
    message: [
      `gradients are ${value} at step ${step}${where}, although attention's own are finite.`,
      describeOrigin(origin),
      ...(since === undefined ? [] : [describeStuck(since)]),
    ].join(' '),
    fix: fixFor(origin),
  };
}

/** A light step of `watch` traces nothing, and an optimizer can spoil a weight by itself. */
function withoutOrigin(ranks: Process[]): Detection[] {
  const process = ranks.find(({ spoiled, receivedAt }) => spoiled ?? receivedAt !== undefined);
  if (!process) return [];
  const { spoiled, receivedAt, steps, isWatched } = process;
  const step = receivedAt ?? Math.min(spoiled?.step ?? steps, Math.max(0, steps - 1));
  const weight = spoiled?.parameter ?? 'a weight';
  return [
    {
      ...inWeights(process, step),
      title: `${weight} holds NaN or Inf`,
      message: `${weight} holds NaN or Inf after step ${step}, and no operation was seen to make it.`,
      fix: isWatched
        ? 'Run check from the last checkpoint: it traces gradients outside attention too.'
        : "Check what happens between backward and the update: gradient hooks, clipping, other ranks, and the optimizer's eps, which is 0 in float16.",
    },
  ];
}
