/** The real VS Code workbench, served on loopback by code-server and opened in Chromium. */
import { execFileSync, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { chromium, type Page } from 'playwright-core';
import { endProcessTree } from '../../extension/engine/script/process-tree';
import { driverInTools } from './driver';
import { fromEnvironment, ROOT, scratchFolder, writeFiles } from './files';

export const QUIET_SETTINGS = {
  'workbench.startupEditor': 'none',
  'workbench.secondarySideBar.defaultVisibility': 'hidden',
  'workbench.tips.enabled': false,
  'chat.disableAIFeatures': true,
  'editor.minimap.enabled': false,
  'editor.cursorBlinking': 'solid',
  'workbench.reduceMotion': 'on',
  'extensions.ignoreRecommendations': true,
  'git.enabled': false,
  'telemetry.telemetryLevel': 'off',
};

export const VIEWPORT = { width: 1500, height: 1000 };

const BROWSER_FLAGS = [
  // The workbench would otherwise try a few hosts of its own.
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  '--no-proxy-server',
  // Drawing directly takes less than drawing through a software GPU.
  '--disable-gpu',
  '--disable-software-rasterizer',
];

export interface EditorOptions {
  settings?: Record<string, unknown>;
  keybindings?: object[];
  vsix?: string[];
  trusted?: boolean;
  /** Leaves the extension to find a driver, as on a user's machine. */
  findsDriver?: boolean;
}

export interface Editor {
  page: Page;
  authority: string;
  userData: string;
  /** Replaces the machine's settings, which override the user's. */
  configure(settings: Record<string, unknown>): void;
  open(folder: string, payload?: string[][]): Promise<void>;
  close(): Promise<void>;
}

/** One build of the VSIX is unpacked once, for all the editors that have nothing else installed. */
function sharedFolderFor(vsix: string): string {
  const parent = join(
    tmpdir(),
    `attnscope-installed-${createHash('sha1').update(ROOT).digest('hex')}`,
  );
  const folder = join(parent, String(statSync(vsix).mtimeMs));
  if (!existsSync(folder)) rmSync(parent, { recursive: true, force: true });
  return folder;
}

export async function startEditor({
  settings = {},
  keybindings = [],
  vsix = [],
  trusted = true,
  findsDriver = false,
}: EditorOptions = {}): Promise<Editor> {
  const executable = fromEnvironment('ATTNSCOPE_CODE_SERVER');
  // conda-forge's launcher splits its arguments at spaces.
  const home = scratchFolder('attnscope-editor-');
  const json = JSON.stringify({ ...QUIET_SETTINGS, ...settings });
  writeFiles(home.path, {
    'data/User/settings.json': json,
    'data/Machine/settings.json': json,
    'data/User/keybindings.json': JSON.stringify(keybindings),
  });
  const extensions = vsix.length === 1 ? sharedFolderFor(vsix[0]) : join(home.path, 'extensions');
  const folders = [
    '--config',
    join(home.path, 'config.yaml'),
    '--user-data-dir',
    join(home.path, 'data'),
    '--extensions-dir',
    extensions,
  ];
  // That launcher also takes the first node on PATH, and needs its own.
  const PATH = [dirname(executable), process.env.PATH].join(delimiter);
  const env = {
    ...process.env,
    ...(findsDriver ? {} : driverInTools()),
    PATH,
    EXTENSIONS_GALLERY: '{}',
    VSCODE_IPC_HOOK_CLI: undefined,
  };
  for (const file of existsSync(join(extensions, 'extensions.json')) ? [] : vsix)
    execFileSync(executable, [...folders, '--install-extension', file], { env, stdio: 'pipe' });

  const flags = [
    '--bind-addr',
    '127.0.0.1:0',
    '--auth',
    'none',
    '--disable-telemetry',
    '--disable-update-check',
  ];
  const server = spawn(
    executable,
    [...folders, ...flags, ...(trusted ? ['--disable-workspace-trust'] : [])],
    { env, detached: true, stdio: ['ignore', 'pipe', 'ignore'] },
  );
  const authority = await Promise.race([
    new Promise<string>((resolve) => {
      server.stdout.on('data', (chunk) => {
        const address = /listening on http:\/\/(127\.0\.0\.1:\d+)/.exec(String(chunk));
        if (address) resolve(address[1]);
      });
    }),
    once(server, 'exit').then(() =>
      Promise.reject(new Error('code-server ended before it listened')),
    ),
  ]);

  const browser = await chromium.launch({
    executablePath: fromEnvironment('ATTNSCOPE_BROWSER'),
    args: BROWSER_FLAGS,
  });
  const page = await browser.newPage({ viewport: VIEWPORT });
  page.setDefaultTimeout(90_000);
  if (process.env.ATTNSCOPE_SLOWDOWN) {
    const devTools = await page.context().newCDPSession(page);
    await devTools.send('Emulation.setCPUThrottlingRate', {
      rate: Number(process.env.ATTNSCOPE_SLOWDOWN),
    });
  }
  return {
    page,
    authority,
    userData: join(home.path, 'data'),
    configure(settings) {
      const json = JSON.stringify({ ...QUIET_SETTINGS, ...settings });
      writeFiles(home.path, { 'data/Machine/settings.json': json });
    },
    async open(folder, payload) {
      const query = `folder=${encodeURIComponent(folder)}${payload ? `&payload=${encodeURIComponent(JSON.stringify(payload))}` : ''}`;
      await page.goto(`http://${authority}/?${query}`);
      await page.locator('.monaco-workbench .statusbar').waitFor();
      // A palette that is opened before the extensions are registered can hold that up for a minute.
      if (vsix.length > 0)
        await page.locator('.activitybar [aria-label^="Attnscope"]').first().waitFor();
      // Without a GPU, drawing a progress bar takes the core that the check needs.
      await page.addStyleTag({ content: '*, *::before { animation: none !important }' });
    },
    async close() {
      await browser.close();
      await endProcessTree(server.pid!);
      home.remove();
    },
  };
}
