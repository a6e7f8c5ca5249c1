/** One webview, which shows one page at a time and fetches the pictures that the page asks for. */
import * as vscode from 'vscode';
import { holdCaptures } from '../../engine/client';
import { FINDING_CODES, pageOf } from '../../model/finding-codes';
import { messageOf } from '../../model/format';
import type { Source } from '../../protocol/engine-messages';
import type { Place } from '../../protocol/report';
import type { Content, FromWebview, Opening, ToWebview } from '../../protocol/webview-messages';
import type { Engines } from '../engines';
import { locationOf } from '../results/result';
import { reveal } from '../reveal';

export interface Page {
  title: string;
  content: Content;
  /** Where one of its places is, now that the source may have been edited. */
  locate?: (place: Place) => vscode.Location;
  /** Where its pictures come from. */
  source?: Source;
  /** The captures that it draws from, which are not pruned while it is shown. */
  captures?: string[];
  readTensor?: (at?: number[]) => Promise<ToWebview>;
  /** What the page's buttons do, by the name that they send. */
  actions?: Record<string, () => unknown>;
  /** What the user has turned it to. */
  lookingAt?: Opening;
}

export class Panel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private page: Page | undefined;
  private release: (() => void) | undefined;

  constructor(
    private readonly viewType: string,
    private readonly root: vscode.Uri,
    private readonly engines: Engines,
  ) {}

  get isOpen(): boolean {
    return this.panel !== undefined;
  }

  /** With `isQuiet`, the panel is not brought to the front. */
  show(page: Page, isQuiet = false): void {
    const isNew = page !== this.page;
    this.page = page;
    const release = holdCaptures(page.captures ?? []);
    this.release?.();
    this.release = release;
    if (!this.panel) this.panel = this.create();
    else if (!isQuiet) this.panel.reveal(undefined, true);
    this.panel.title = `Attnscope: ${page.title}`;
    if (isNew) this.post(page.content);
  }

  post(message: ToWebview): void {
    void this.panel?.webview.postMessage(message);
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private create(): vscode.WebviewPanel {
    const dist = vscode.Uri.joinPath(this.root, 'dist');
    const panel = vscode.window.createWebviewPanel(
      this.viewType,
      'Attnscope',
      { viewColumn: columnOfPanels(), preserveFocus: true },
      { enableScripts: true, localResourceRoots: [dist], retainContextWhenHidden: true },
    );
    panel.webview.html = htmlFor(panel.webview, dist);
    panel.webview.onDidReceiveMessage(
      (message: FromWebview) => this.page && this.receive(message, this.page),
    );
    panel.onDidDispose(() => {
      this.release?.();
      this.panel = this.release = undefined;
    });
    return panel;
  }

  private async receive(message: FromWebview, page: Page): Promise<void> {
    switch (message.type) {
      case 'ready':
        this.post(page.content);
        break;
      case 'looking':
        page.lookingAt = message.at;
        break;
      case 'copy':
        await vscode.env.clipboard.writeText(message.text);
        break;
      case 'get-picture':
        await this.sendPicture(message, page);
        break;
      case 'read-tensor': {
        const reply = await page.readTensor?.(message.at);
        if (reply && page === this.page) this.post(reply);
        break;
      }
      case 'open-docs':
        if (!FINDING_CODES.includes(message.code)) break;
        await vscode.commands.executeCommand(
          'markdown.showPreview',
          vscode.Uri.joinPath(this.root, pageOf(message.code)),
        );
        break;
      case 'action':
        await new Map(Object.entries(page.actions ?? {})).get(message.name)?.();
        break;
      case 'reveal':
        await reveal((page.locate ?? locationOf)(message.place));
        break;
    }
  }

  private async sendPicture(
    { id, kind, request }: FromWebview & { type: 'get-picture' },
    page: Page,
  ): Promise<void> {
    let reply: ToWebview;
    try {
      const picture = await this.engines
        .warm(page.source)
        .request(kind, { ...request, source: page.source });
      reply = { type: 'picture', id, picture };
    } catch (error) {
      reply = { type: 'picture-failed', id, message: messageOf(error) };
    }
    if (page === this.page) this.post(reply);
  }
}

/** All panels share one column, so that they do not narrow the source editor further. */
function columnOfPanels(): vscode.ViewColumn {
  const isOurs = ({ input }: vscode.Tab): boolean =>
    input instanceof vscode.TabInputWebview && input.viewType.includes('attnscope.');
  const group = vscode.window.tabGroups.all.find(({ tabs }) => tabs.some(isOurs));
  return group?.viewColumn ?? vscode.ViewColumn.Beside;
}

function htmlFor(webview: vscode.Webview, dist: vscode.Uri): string {
  const address = (file: string): string =>
    webview.asWebviewUri(vscode.Uri.joinPath(dist, file)).toString();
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
