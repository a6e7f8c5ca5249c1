/** The panel that shows a run's verdict and its views. */
import { existsSync } from 'node:fs';
import type * as vscode from 'vscode';
import { emptyOverview } from '../../common/problems';
import type { Live } from '../../protocol/engine-messages';
import type { Content, Opening, ResultStatus } from '../../protocol/webview-messages';
import { fixDiffs } from '../fixes/prepare';
import { gpuChoices } from '../gpus';
import type { Result } from '../results/result';
import { isSame, type Results } from '../results/results';
import type { Page, Panel } from './panel';
import { actionsOn } from './result-actions';

type ResultPage = Page & { content: Content & { type: 'diagnosis' } };

export class ResultPanel implements vscode.Disposable {
  private shown: { result: Result; page: ResultPage } | undefined;
  private readonly subscription: vscode.Disposable;

  constructor(
    private readonly panel: Panel,
    private readonly results: Results,
  ) {
    this.subscription = results.onDidChange(() => void this.refresh());
  }

  get isOpen(): boolean {
    return this.panel.isOpen;
  }

  /** The result that is on show. */
  get result(): Result | undefined {
    return this.isOpen ? this.shown?.result : undefined;
  }

  /** How to open a report of this result as the panel has it now. */
  async sharedViewOf(result: Result): Promise<Pick<ResultStatus, 'diffs'> & { opening?: Opening }> {
    const { page } = this.result === result && this.shown ? this.shown : {};
    return { opening: page?.lookingAt ?? page?.content.opening, diffs: await fixDiffs(result) };
  }

  async show(result: Result, asked?: Opening): Promise<void> {
    const { report, subject, source, folder } = result;
    const isPruned = folder !== null && !existsSync(folder);
    const overview = isPruned ? emptyOverview() : result.overview;
    const gpus = await gpuChoices(subject);
    const last = this.shown;
    // A watch's next result keeps the user's place, unless it has something new to show.
    const isUpdate =
      last?.result.report.coverage.stoppedAt === 'running' &&
      last.result.folder === folder &&
      last.result.report.findings.length === report.findings.length;
    const opening = asked ?? (isUpdate ? last.page.lookingAt : undefined);
    if (last?.result === result && !asked && this.isOpen) {
      this.panel.show(last.page);
      return;
    }
    const { status, actions } = await this.statusOf(result);
    const page: ResultPage = {
      title: result.name,
      source,
      actions,
      lookingAt: asked ? undefined : opening,
      captures: result.folder ? [result.folder] : [],
      locate: (place) => result.locate(place),
      content: { type: 'diagnosis', diagnosis: { report, overview }, gpus, opening, status },
    };
    this.shown = { result, page };
    // A running watch does not bring the panel forward again and again.
    const isQuiet = [last?.result, result].every(
      (each) => each?.report.coverage.stoppedAt === 'running',
    );
    this.panel.show(page, isQuiet);
  }

  /** Updates the chart, and keeps the user's selection. */
  update(result: Result, history: Live & { type: 'history' }): void {
    if (result === this.shown?.result) this.panel.post(history);
  }

  close(): void {
    this.panel.dispose();
  }

  dispose(): void {
    this.subscription.dispose();
  }

  private async refresh(): Promise<void> {
    if (!this.shown || !this.isOpen) return;
    const { result, page } = this.shown;
    const { status, actions } = await this.statusOf(result);
    if (JSON.stringify(status) === JSON.stringify(page.content.status)) return;
    page.actions = actions;
    page.content.status = status;
    if (page === this.shown.page) this.panel.post({ type: 'status', status });
  }

  private async statusOf(
    result: Result,
  ): Promise<{ status: ResultStatus } & Pick<Page, 'actions'>> {
    const offered = await actionsOn(result, this.results);
    return {
      status: {
        notice: noticeOn(result, this.results),
        buttons: offered.map(({ button }) => button),
        diffs: await fixDiffs(result),
      },
      actions: Object.fromEntries(offered.map(({ button, run }) => [button.name, run])),
    };
  }
}

function noticeOn(result: Result, results: Results): string | undefined {
  if (result.folder && !existsSync(result.folder))
    return `This run is from ${result.when}. Its capture has since been pruned or deleted, so it has no pictures.`;
  if (results.earlier.includes(result)) {
    const isLastOne =
      results.earlier.find(({ subject }) => isSame(subject, result.subject)) === result;
    return isLastOne && results.isRunning(result.subject)
      ? 'The script is running again. This is the run before.'
      : `This is an earlier run, from ${result.when}.`;
  }
  return result.isStale ? 'This result is from before your edit.' : undefined;
}
