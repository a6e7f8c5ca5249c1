/** Sends the client a running watch's results so far, rarely enough not to slow the training. */
import { climbIn } from '../../analysis/read/climbing';
import { historiesOf } from '../../analysis/read/history';
import { listSites } from '../../analysis/report/coverage';
import type { Capture } from '../../capture/capture';
import { readCapture } from '../../capture/folder';
import type { Diagnosis, Live } from '../../protocol/engine-messages';
import type { CaptureFollower } from './follow';

/** After a refresh, wait this many times its duration before the next. */
const IDLE_FACTOR = { history: 50, interim: 2 };

export class LiveReports {
  private refreshing: Promise<void> | undefined;
  private due = 0;
  /** What the latest diagnosis was made from. */
  private diagnosed = '';

  constructor(
    private readonly diagnose: (capture: Capture) => Promise<Diagnosis>,
    private readonly send: (live: Live) => void,
  ) {}

  poll(follower: CaptureFollower): void {
    if (follower.settled === 0 || follower.stopped || performance.now() < this.due) return;
    this.refreshing ??= this.refresh(follower)
      // Ignored: the same error shows in the final report.
      .catch(() => undefined)
      .finally(() => (this.refreshing = undefined));
  }

  async end(): Promise<void> {
    await this.refreshing;
  }

  private async refresh({ capture: folder, settled }: CaptureFollower): Promise<void> {
    const began = performance.now();
    const capture = readCapture(folder);
    const history = historiesOf(capture);
    const state = JSON.stringify([settled, history.some(climbIn)]);
    const type = state === this.diagnosed ? 'history' : 'interim';
    this.diagnosed = state;
    if (type === 'interim') {
      this.send({ type, diagnosis: asRunning(await this.diagnose(capture)) });
    } else {
      const steps = Math.max(0, ...capture.processes.map((process) => process.steps));
      this.send({ type, steps, counts: listSites(capture).map(({ count }) => count), history });
    }
    this.due = performance.now() + IDLE_FACTOR[type] * (performance.now() - began);
  }
}

/** A running watch has no exit status yet, which must not be reported as a problem. */
function asRunning({ report, ...rest }: Diagnosis): Diagnosis {
  const isUnfinished = report.problem?.code === 'cancelled';
  const hasSeen = isUnfinished && report.calls.length > 0;
  return {
    ...rest,
    report: {
      ...report,
      verdict: report.verdict === 'unchecked' && hasSeen ? 'clean' : report.verdict,
      coverage: { ...report.coverage, stoppedAt: 'running' },
      problem: isUnfinished ? undefined : report.problem,
    },
  };
}
