/** The cu_seqlens and max_seqlen that a kernel was given. */
import type { Call, TensorSource } from '../../../capture/capture';
import { counted, formatError } from '../../../model/format';
import { flawsOf, type Packing, type PackingFlaw } from '../../../model/packing';
import { CallReader, gridOf } from '../../call-reader';
import { firstNonfinite } from '../../fault';
import { ranThrough, trialIn } from '../../layouts/records';
import { isSound, proveByTrial } from '../../layouts/trials';
import { isByQuery, isReplayable } from '../../specimen';
import type { LayoutClaim, LayoutSubject } from '../cause';
import { related } from '../wording';
import { describeFlaws, MEND, packingFigures, TITLES } from './figures';

type Verdict = Pick<LayoutClaim, 'severity'> & { effect: string; isMeasured?: boolean };

export function givenOffsets(subject: LayoutSubject): LayoutClaim | undefined {
  const { layout, call, failure } = subject;
  const sides = Object.entries(layout.offsets ?? {});
  if (!failure && (call ? call.raised : layout.trials)) return undefined;
  for (const [side, { name, packing, location }] of sides) {
    const all = flawsOf(packing);
    for (const kind of new Set(all.map((flaw) => flaw.kind))) {
      const flaws = all.filter((flaw) => flaw.kind === kind);
      const verdict = judge(subject, side, flaws);
      if (!verdict) continue;
      return {
        code: 'nested-offsets',
        severity: verdict.severity,
        isCrash: failure !== undefined && verdict.severity === 'error',
        title: TITLES[kind],
        message: `by ${name}, ${describeFlaws(packing, flaws)}. ${verdict.effect}`,
        fix: MEND[kind],
        location: kind === 'too-long' ? undefined : location,
        related: related(location, `Where ${name} is made.`),
        figures: packingFigures(packing, all),
        causes: verdict.isMeasured ? ['wrong-gradient', 'wrong-output', 'masked-row'] : [],
        shows: { view: 'nested', tensor: side, step: 0 },
        prove: () => prove(subject),
      };
    }
  }
  return unequalCounts(subject);
}

function judge(subject: LayoutSubject, side: string, flaws: PackingFlaw[]): Verdict | undefined {
  const { layout, call, failure, source } = subject;
  const [{ kind }] = flaws;
  if (kind === 'decreasing' || kind === 'outside') {
    const effect = failure
      ? 'The kernel raises.'
      : 'A kernel follows these offsets without checking them.';
    return { severity: 'error', effect, isMeasured: true };
  }
  const [unchanged, mended] = [trialIn(layout, 'none'), trialIn(layout, 'mended-offsets')];
  const raisedAgain = failure?.phase === 'forward' || unchanged?.raised !== undefined;
  if (failure && raisedAgain && ranThrough(mended))
    return { severity: 'error', effect: 'The kernel raises.' };
  const leavesUnwritten = unchanged?.nonfinite && ranThrough(mended);
  if (leavesUnwritten || isFaultIn(subject, side, flaws)) {
    const effect =
      'The kernel never writes those rows of its results, which keep whatever the memory held.';
    return { severity: kind === 'too-long' ? 'error' : 'warning', effect, isMeasured: true };
  }
  if (kind === 'too-long') {
    return ranThrough(mended) && mended.difference
      ? {
          severity: 'error',
          effect: `The kernel leaves those rows out, so its gradients are off by ${formatError(mended.difference)}.`,
          isMeasured: true,
        }
      : {
          severity: 'warning',
          effect:
            'A kernel launches work for no more rows than that, but for rounding up to its tiles.',
        };
  }
  // Padding that the loss ignores and the kernel zeroes does no harm.
  return side === 'q' && call && isReachedByGradient(call, source, flaws)
    ? {
        severity: 'warning',
        effect: 'Those rows attend to nothing, yet the loss depends on their output.',
      }
    : undefined;
}

function isFaultIn({ call, survey }: LayoutSubject, side: string, flaws: PackingFlaw[]): boolean {
  const fault = survey?.fault ?? (call && firstNonfinite(call));
  if (!fault || fault.kind === 'input' || fault.kind === 'arrived') return false;
  return (
    isByQuery(fault.role) === (side === 'q') &&
    flaws.some(({ start, end }) => fault.row >= start && fault.row < end)
  );
}

function isReachedByGradient(call: Call, source: TensorSource, flaws: PackingFlaw[]): boolean {
  if (!isReplayable(call) || !call.stored.gradOut) return false;
  const gradient = new CallReader(call, source).matrix('gradOut', gridOf(call).fromFlat(0));
  const columns = call.tensors.v.shape.at(-1) ?? 1;
  return flaws.some(({ start, end }) =>
    gradient.subarray(start * columns, end * columns).some((value) => Math.abs(value) > 0),
  );
}

function prove({ layout, call }: LayoutSubject): ReturnType<typeof proveByTrial> {
  const mended = trialIn(layout, 'mended-offsets');
  const change = 'offsets and a max_seqlen that cover every row,';
  if (call)
    return isSound(call, mended)
      ? proveByTrial(change, call, trialIn(layout, 'none'), mended)
      : undefined;
  return ranThrough(mended)
    ? {
        change: change.slice(0, -1),
        measure: "the kernel's result",
        before: 'an exception',
        after: 'an output',
      }
    : undefined;
}

function unequalCounts({ layout: { offsets }, failure }: LayoutSubject): LayoutClaim | undefined {
  const count = ({ starts }: Packing): number => starts.length;
  if (!offsets?.q || !offsets.k || count(offsets.q.packing) === count(offsets.k.packing))
    return undefined;
  const { q, k } = offsets;
  return {
    ...{ code: 'nested-offsets', severity: 'error', isCrash: failure !== undefined, figures: [] },
    title: 'queries and keys have different numbers of items',
    message: `${q.name} has ${counted(count(q.packing), 'item')} and ${k.name} has ${count(k.packing)}, so they cannot be paired.`,
    fix: 'Give every item of queries its own item of keys, even an empty one.',
    location: k.location,
    shows: { view: 'nested', tensor: 'k', step: 0 },
  };
}
