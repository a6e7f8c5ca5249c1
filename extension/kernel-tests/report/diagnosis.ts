/** Runs a fault's smallest input again with other memory around it, to find its cause and line. */
import type { SourceLine } from '../../capture/schema';
import type { KernelEvidence } from '../../protocol/kernel-tests';
import { wrongIn } from '../judge';
import type { Explorer, Failed, Region } from '../rules/explorer';
import { holds } from '../rules/learn';
import type { Access, Reply, Variation } from '../worker';

export interface Diagnosed {
  region: Region<Failed>;
  /** The failing trials that its rule holds for. */
  failures: Failed[];
  cause: KernelEvidence['cause'];
  /** Each line once, the most frequent first. */
  accesses: Access[];
  /** Where an input is first changed, or a tensor that stays unwritten is made. */
  line?: SourceLine;
}

export async function diagnose(explorer: Explorer, region: Region<Failed>): Promise<Diagnosed> {
  const {
    runner,
    space: { kernel },
  } = explorer;
  const { smallest, typical, rule, varies } = region;
  const { symptom, input } = smallest;
  const alike = explorer.examplesFor(region).alike as Failed[];
  const failures = [
    ...new Set([smallest, typical, ...alike.filter((each) => holds(rule, each.input))]),
  ];
  // Another fault's access may be among the failures, but not in those that were reduced.
  const accessesIn = (trials: Failed[]): Access[] =>
    distinct(
      trials.flatMap(({ reply }) => reply.outside).filter(({ phase }) => phase === symptom.phase),
    );
  const isUsual =
    failures.filter(({ reply }) => reply.outside.length > 0).length >= failures.length / 4;
  const reduced = accessesIn([smallest, typical]);
  const found: Diagnosed = {
    region,
    failures,
    cause: varies
      ? 'varies'
      : reduced.length > 0 && symptom.cause === 'values'
        ? 'out-of-bounds'
        : symptom.cause,
    accesses: reduced.length === 0 && isUsual ? accessesIn(failures) : reduced,
  };
  if (varies || runner.host.isStopped()) return found;

  const again = (variation: Variation): Promise<{ reply: Reply; isFinite: boolean }> =>
    runner.measure(
      kernel,
      input,
      { ...variation, hasBackward: !kernel.withoutBackward },
      async (reply) => {
        const outcome = await runner.judge(kernel, input, reply);
        const wrong = outcome.state === 'failed' ? Object.values(outcome.symptom.wrong) : [];
        return { reply, isFinite: !reply.ended && wrong.every(({ isNonfinite }) => !isNonfinite) };
      },
    );
  if (kernel.triton?.isInterpreted === false && symptom.cause !== 'hang') {
    found.accesses = distinct((await again({ interprets: true })).reply.outside);
    if (found.accesses.length > 0 && symptom.cause === 'values') found.cause = 'out-of-bounds';
  }
  const hasNaN = Object.values(symptom.wrong).some(({ isNonfinite }) => isNonfinite);
  if (found.cause === 'values' && hasNaN) {
    if ((await again({ zeroes: 'empty' })).isFinite) found.cause = 'unwritten';
    else if ((await again({ zeroes: 'around' })).isFinite) found.cause = 'out-of-bounds';
  }
  if (found.cause === 'unwritten' || smallest.reply.changed.length > 0) {
    const { reply } = await again({ traces: true });
    const allocated = reply.origins[wrongIn(symptom)[0]]?.allocated;
    const unwritten =
      reply.unwritten.find(({ line }) => line === allocated?.line) ?? reply.unwritten.at(0);
    found.line = found.cause === 'unwritten' ? unwritten : reply.writtenAt;
  }
  return found;
}

function distinct(accesses: Access[]): Access[] {
  const keyOf = ({ location }: Access): string => `${location.file}:${location.line}`;
  const countOf = (access: Access): number =>
    accesses.filter((each) => keyOf(each) === keyOf(access)).length;
  return [...new Map(accesses.map((each) => [keyOf(each), each])).values()].sort(
    (a, b) => countOf(b) - countOf(a),
  );
}
