/** What a finding says of where its call ran, and of how much of it was kept. */
import type { Call, Capture } from '../../capture/capture';
import { formatShape } from '../../model/format';
import { inScript } from '../../model/heads';
import type { Evidence } from '../../protocol/report';
import { gridOf } from '../read/call-reader';
import { type Fault, wasSurvived } from '../replay/fault';
import { describeSpread, spreadOf } from '../replay/ranks';
import type { Located } from './run-rules';

/** "sample 4, heads 6 to 7": the part of a cut call that was kept, in the script's own numbers. */
export function describeKept(call: Call): string {
  const { samples, heads } = gridOf(call);
  const range = (noun: string, first: number, count: number): string =>
    count > 1 ? `${noun}s ${first} to ${first + count - 1}` : `${noun} ${first}`;
  return `${range('sample', call.cut?.sample ?? 0, samples)}, ${range('head', call.cut?.head ?? 0, heads)}`;
}

export function nonfiniteOf({ at }: Located): Fault | undefined {
  return at.faults?.all.findLast(({ kind }) => kind !== 'inaccurate');
}

export function circumstancesOf(
  detection: Located,
  capture: Capture,
): { sentences: string[]; evidence: Partial<Evidence> } {
  const {
    at: { site, call },
    spot,
  } = detection;
  const nonfinite = nonfiniteOf(detection);
  const sentences: string[] = [];
  const evidence: Partial<Evidence> = {};
  const { rank } = site;
  const spread = rank !== undefined && nonfinite ? spreadOf(nonfinite, capture) : undefined;
  if (rank !== undefined && !spread?.isUnplaced) evidence.rank = rank;
  if (rank !== undefined && spread) sentences.push(describeSpread(rank, spread));
  if (spread?.receivers.length && !spread.isUnplaced) evidence.receivedBy = spread.receivers;
  if (nonfinite && wasSurvived(nonfinite))
    sentences.push('That step did not reach the weights, and training went on.');
  if (spot && call?.cut) {
    const { sample, head } = inScript({ sample: spot.sample ?? 0, head: spot.head ?? 0 }, call.cut);
    if (spot.sample !== undefined) evidence.sample = sample;
    if (spot.head !== undefined) evidence.head = head;
    sentences.push(
      `The call, with q of shape ${formatShape(call.cut.shape)}, was too large to keep whole: counts and figures are those of ${describeKept(call)}.`,
    );
  }
  return { sentences, evidence };
}
