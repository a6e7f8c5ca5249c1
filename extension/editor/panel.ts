/** Hosts the verdict and its views, and fetches the pictures that it asks for. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { messageOf } from '../model/format';
import type { FromWebview, ToWebview } from '../protocol/webview-messages';
import type { Engines } from './engines';
import { locate, type Result } from './results';

export class HeatmapPanel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private result: Result | undefined;

  constructor(
    private readonly dist: vscode.Uri,
    private readonly engines: Engines,
  ) {}

  get isOpen(): boolean {
    return this.panel !== undefined;
  }

  show(result: Result): void {
    const isNew = result !== this.result;
    this.result = result;
    if (this.panel) this.panel.reveal(undefined, true);
    else this.panel = this.create();
    this.panel.title = `Attnscope: ${basename(result.subject.fsPath)}`;
    if (isNew) this.sendDiagnosis();
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      'attnscope.heatmap',
      'Attnscope',
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      { enableScripts: true, localResourceRoots: [this.dist], retainContextWhenHidden: true },
    );
    panel.webview.html = this.html(panel.webview);
    panel.webview.onDidReceiveMessage((message: FromWebview) => this.receive(message));
    panel.onDidDispose(() => {
      this.panel = undefined;
    });
    return panel;
  }

  private async receive(message: FromWebview): Promise<void> {
    switch (message.type) {
      case 'ready':
        this.sendDiagnosis();
        break;
      case 'get-picture':
        await this.sendPicture(message);
        break;
      case 'explain-finding': {
        const page = this.result?.report.findings.at(message.index)?.docs;
        if (!page) break;
        await vscode.commands.executeCommand(
          'markdown.showPreview',
          vscode.Uri.joinPath(this.dist, '..', page),
        );
        break;
      }
      case 'reveal': {
        if (!this.result) break;
        const { uri, range } = locate(message.place, this.result);
        await vscode.window.showTextDocument(uri, {
          selection: range,
          viewColumn: vscode.ViewColumn.One,
        });
        break;
      }
    }
  }

  private sendDiagnosis(): void {
    if (!this.result) return;
    const { report, overview } = this.result;
    this.post({ type: 'diagnosis', diagnosis: { report, overview } });
  }

  private async sendPicture({
    id,
    kind,
    request,
  }: FromWebview & { type: 'get-picture' }): Promise<void> {
    const { result } = this;
    if (!result?.source) return;
    let reply: ToWebview;
    try {
      const picture = await this.engines
        .warm()
        .request(kind, { ...request, source: result.source });
      reply = { type: 'picture', id, picture };
    } catch (error) {
      reply = { type: 'picture-failed', id, message: messageOf(error) };
    }
    if (result === this.result) this.post(reply);
  }

  private post(message: ToWebview): void {
    void this.panel?.webview.postMessage(message);
  }

  private html(webview: vscode.Webview): string {
    const address = (file: string): string =>
      webview.asWebviewUri(vscode.Uri.joinPath(this.dist, file)).toString();
    const policy = `default-src 'none'; style-src ${webview.cspSource}; script-src ${webview.cspSource}`;
    return `<!doctype html>
      <html lang="en">
        <head>
          <meta charset="utf-8">
          <meta http-equiv="Content-Security-Policy" content="${policy}">
          <meta name="viewport" content="width=device-width, initial-scale=1">
          <link rel="stylesheet" href="${address('webview.css')}">
          <title>Attnscope</title>
        </head>
        <body><script src="${address('webview.js')}"></script></body>
      </html>`;
  }
}
