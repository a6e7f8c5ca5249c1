/** What a finding says of where its call ran, and of how much of it was kept. */
import type { Capture } from '../capture/capture';
import { formatShape } from '../model/format';
import type { Evidence } from '../protocol/report';
import type { Candidate } from './candidate';
import { wasSurvived } from './fault';
import { describeSpread, spreadOf } from './ranks';

export function circumstancesOf(
  { site, call: id, spot, nonfinite }: Candidate,
  capture: Capture,
): { sentences: string[]; evidence: Partial<Evidence> } {
  const sentences: string[] = [];
  const evidence: Partial<Evidence> = {};
  const { rank } = site;
  const spread = rank !== undefined && nonfinite ? spreadOf(nonfinite, capture) : undefined;
  if (rank !== undefined && !spread?.isUnplaced) evidence.rank = rank;
  if (rank !== undefined && spread) sentences.push(describeSpread(rank, spread));
  if (spread?.receivers.length && !spread.isUnplaced) evidence.receivedBy = spread.receivers;
  if (nonfinite && wasSurvived(nonfinite))
    sentences.push('That step did not reach the weights, and training went on.');
  const cut = id === undefined || !spot ? undefined : capture.calls.at(id)?.cut;
  if (cut) {
    if (spot?.sample !== undefined) evidence.sample = cut.sample + spot.sample;
    if (spot?.head !== undefined) evidence.head = cut.head + spot.head;
    sentences.push(
      `The call, with q of shape ${formatShape(cut.shape)}, was too large to keep whole: counts and figures are those of sample ${cut.sample}, from head ${cut.head}.`,
    );
  }
  return { sentences, evidence };
}
