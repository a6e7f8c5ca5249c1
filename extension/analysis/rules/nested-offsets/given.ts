/** The cu_seqlens and max_seqlen that a kernel was given. */
import type { Call, TensorSource } from '../../../capture/capture';
import { lastOf } from '../../../common/layouts';
import { counted, formatError } from '../../../model/format';
import { amountOf, flawsOf, type PackingFlaw } from '../../../model/packing';
import type { Proof } from '../../../protocol/report';
import { CallReader } from '../../read/call-reader';
import { isByQuery, isReplayable } from '../../read/head-group';
import { packingsOf, ranThrough, trialIn } from '../../read/layouts';
import { firstNonfinite } from '../../replay/fault';
import type { InspectedLayout } from '../../replay/inspected';
import { isCorrect, proveByTrial } from '../../replay/trials';
import { type Detection, forEachLayout } from '../rule';
import { EFFECTS_OF_MISREAD_MEMORY } from '../shared/advice';
import { related } from '../shared/wording';
import { describeFlaws, MEND, packingFigures, TITLES } from './figures';

type Verdict = Pick<Detection, 'severity'> & { effect: string; isMeasured?: boolean };

export const givenOffsets = forEachLayout((subject) => {
  const { layout, call, failure } = subject;
  const sides = Object.entries(layout.offsets ?? {});
  if (!failure && (call ? call.raised : layout.trials)) return undefined;
  for (const [side, { name, packing, location }] of sides) {
    const all = flawsOf(packing);
    for (const kind of new Set(all.map((flaw) => flaw.kind))) {
      const flaws = all.filter((flaw) => flaw.kind === kind);
      // Running totals overlap only where they also decrease.
      const verdict = kind !== 'overlap' && judge(subject, side, flaws);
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
        causes: verdict.isMeasured ? EFFECTS_OF_MISREAD_MEMORY : [],
        shows: { view: 'nested', tensor: side, step: 0 },
        prove: () => prove(subject, amountOf(flaws, kind)),
      };
    }
  }
  return unequalCounts(subject);
});

function judge(subject: InspectedLayout, side: string, flaws: PackingFlaw[]): Verdict | undefined {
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
  if (leavesUnwritten || (!mended && isFaultIn(subject, side, flaws))) {
    const effect =
      'The kernel never writes those rows of its results, which keep whatever the memory held.';
    return { severity: kind === 'too-long' ? 'error' : 'warning', effect, isMeasured: true };
  }
  if (kind === 'too-long') {
    if (ranThrough(mended) && mended.difference) {
      const effect = `The kernel leaves those rows out, so its gradients are off by ${formatError(mended.difference)}.`;
      return { severity: 'error', effect, isMeasured: true };
    }
    // The script's own kernel may not use the figure at all.
    const isHarmless = call?.traits.isCustomKernel && ranThrough(mended);
    return {
      severity: isHarmless ? 'note' : 'warning',
      effect: `${isHarmless ? 'It changes nothing in this call, but a' : 'A'} kernel that sizes its grid by max_seqlen leaves out the rows past its last tile.`,
    };
  }
  // Padding that the loss ignores and the kernel zeroes does no harm.
  return side === 'q' && call && hasRowsWithoutOutput(call, source, flaws)
    ? {
        severity: 'warning',
        effect: 'Those rows attend to nothing, yet the loss depends on their output.',
      }
    : undefined;
}

function isFaultIn({ call, check }: InspectedLayout, side: string, flaws: PackingFlaw[]): boolean {
  const fault = check?.fault ?? (call && firstNonfinite(call));
  if (!fault || fault.kind === 'input' || fault.kind === 'arrived') return false;
  return (
    isByQuery(fault.role) === (side === 'q') &&
    flaws.some(({ start, end }) => fault.row >= start && fault.row < end)
  );
}

/** If the rows have an output after all, the kernel reads its offsets in some other way. */
function hasRowsWithoutOutput(call: Call, source: TensorSource, flaws: PackingFlaw[]): boolean {
  if (!isReplayable(call) || !call.stored.gradOut || !call.stored.out) return false;
  const reader = new CallReader(call, source);
  const columns = call.tensors.v.shape.at(-1) ?? 1;
  const holdsValues = (role: 'out' | 'gradOut', { start, end }: PackingFlaw): boolean =>
    reader
      .matrix(role, { sample: 0, head: 0 })
      .subarray(start * columns, end * columns)
      .some((value) => Math.abs(value) > 0);
  return flaws.some((flaw) => holdsValues('gradOut', flaw) && !holdsValues('out', flaw));
}

function prove({ layout, call }: InspectedLayout, rows: number): Proof | undefined {
  const [unchanged, mended] = [trialIn(layout, 'none'), trialIn(layout, 'mended-offsets')];
  const change = 'every row covered by the offsets and by max_seqlen';
  if (!call) {
    const result = { measure: "the kernel's result", before: 'an exception', after: 'an output' };
    return ranThrough(mended) ? { change, ...result } : undefined;
  }
  const proof = isCorrect(call, mended) ? proveByTrial(change, call, unchanged, mended) : undefined;
  // A kernel that skips the same rows in both passes agrees with its own slopes throughout.
  return proof && ranThrough(unchanged)
    ? { ...proof, measure: 'the number of rows left out', before: String(rows), after: '0' }
    : proof;
}

function unequalCounts({ layout, failure }: InspectedLayout): Detection | undefined {
  const packings = packingsOf(layout);
  const [q, k] = ['q', 'k'].map((side) => packings.find(({ name }) => name === side));
  if (!q || !k) return undefined;
  const [queries, keys] = [q, k].map((each) => lastOf(each).packing.starts.length);
  if (queries === keys) return undefined;
  return {
    code: 'nested-offsets',
    severity: 'error',
    isCrash: failure !== undefined,
    figures: [],
    title: 'queries and keys have different numbers of items',
    message: `q has ${counted(queries, 'item')} and k has ${keys}, so they cannot be paired.`,
    fix: 'Give every item of queries its own item of keys.',
    related: [q, k].flatMap(({ name, steps }) =>
      related(steps[0].location, `Where ${name} gets its offsets.`),
    ),
    shows: { view: 'nested', tensor: 'k', step: 0 },
  };
}
