/** The panel that shows a run's verdict and its views. */
import { basename } from 'node:path';
import type * as vscode from 'vscode';
import type { Live } from '../protocol/engine-messages';
import type { TileFocus } from '../protocol/tiles';
import { gpuChoices } from './gpus';
import type { Page, Panel } from './panel';
import type { Result } from './results';

export class ResultPanel implements vscode.Disposable {
  private shown: { result: Result; page: Page } | undefined;

  constructor(private readonly panel: Panel) {}

  get isOpen(): boolean {
    return this.panel.isOpen;
  }

  async show(result: Result, opening?: TileFocus): Promise<void> {
    const { report, overview, subject, source } = result;
    const gpus = await gpuChoices(subject);
    const earlier = this.shown;
    if (earlier?.result === result && !opening) {
      this.panel.show(earlier.page);
      return;
    }
    const page: Page = {
      ...{ title: basename(subject.fsPath), subject, source },
      content: { type: 'diagnosis', diagnosis: { report, overview }, gpus, opening },
    };
    this.shown = { result, page };
    // A running watch does not bring the panel forward again and again.
    const isQuiet = [earlier?.result, result].every(
      (each) => each?.report.coverage.stoppedAt === 'running',
    );
    this.panel.show(page, isQuiet);
  }

  /** The chart moves on, and what the user has selected stays. */
  update(result: Result, history: Live & { type: 'history' }): void {
    if (result === this.shown?.result) this.panel.post(history);
  }

  dispose(): void {
    this.panel.dispose();
  }
}
