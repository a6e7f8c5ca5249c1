/** Hosts the verdict and its views, or the tile views alone, and fetches the pictures that it asks for. */
import { basename } from 'node:path';
import * as vscode from 'vscode';
import { messageOf } from '../model/format';
import type { GpuChoices, TileFocus, TileSubject } from '../protocol/tiles';
import type { FromWebview, ToWebview } from '../protocol/webview-messages';
import type { Engines } from './engines';
import { locate, type Result } from './results';

export class Panel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private result: Result | undefined;
  private content: ToWebview | undefined;

  constructor(
    private readonly viewType: string,
    private readonly dist: vscode.Uri,
    private readonly engines: Engines,
  ) {}

  get isOpen(): boolean {
    return this.panel !== undefined;
  }

  show(result: Result, gpus: GpuChoices, opening?: TileFocus): void {
    const { report, overview, subject } = result;
    const isNew = result !== this.result || opening !== undefined;
    // A running watch does not bring the panel forward again and again.
    const isQuiet =
      isNew && [this.result, result].every((each) => each?.report.coverage.stoppedAt === 'running');
    this.result = result;
    this.content = { type: 'diagnosis', diagnosis: { report, overview }, gpus, opening };
    this.reveal(basename(subject.fsPath), isQuiet);
    if (isNew) this.post(this.content);
  }

  /** The chart moves on, and what the user has selected stays. */
  update(result: Result, history: ToWebview & { type: 'history' }): void {
    if (result === this.result) this.post(history);
  }

  showTiles(subject: TileSubject, gpus: GpuChoices): void {
    this.content = { type: 'tiles', subject, gpus };
    this.reveal('Tiles');
    this.post(this.content);
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private reveal(title: string, isQuiet = false): void {
    if (!this.panel) this.panel = this.create();
    else if (!isQuiet) this.panel.reveal(undefined, true);
    this.panel.title = `Attnscope: ${title}`;
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      this.viewType,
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
        if (this.content) this.post(this.content);
        break;
      case 'copy':
        await vscode.env.clipboard.writeText(message.text);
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
        const subject = this.result?.subject ?? vscode.Uri.file(message.place.file);
        const { uri, range } = locate(message.place, { subject });
        await vscode.window.showTextDocument(uri, {
          selection: range,
          viewColumn: vscode.ViewColumn.One,
        });
        break;
      }
    }
  }

  private async sendPicture({
    id,
    kind,
    request,
  }: FromWebview & { type: 'get-picture' }): Promise<void> {
    const { result } = this;
    let reply: ToWebview;
    try {
      const picture = await this.engines
        .warm()
        .request(kind, { ...request, source: result?.source });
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
