/**
 * For a file of browser tests: an editor with the VSIX, open on a workspace. Starting one costs as
 * much as most files' tests, so the files take turns in one window, which is cleared between them.
 */
import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from 'playwright-core';
import { afterEach, test as base, vi } from 'vitest';
import { type Editor, startEditor, VIEWPORT } from './code-server';
import { fromEnvironment, ROOT, scratchFolder, writeFiles } from './files';
import { forkingPython } from './forking/interpreter';
import { webview } from './workbench';

type Files = Record<string, string | Buffer>;

interface Options {
  settings?: Record<string, unknown>;
  viewport?: { width: number; height: number };
  /** In a new window, where the extension has not started and has no earlier runs. */
  isFirstUse?: boolean;
  /** Scripts run in forks, as with `QUICK_PYTHON`. */
  forks?: boolean;
}

const CLEARING = {
  key: 'f9',
  command: 'runCommands',
  args: {
    commands: [
      'attnscope.clear',
      'workbench.action.closeAllGroups',
      'workbench.action.closePanel',
      'notifications.clearAll',
      'workbench.view.search',
      'workbench.view.explorer',
    ],
  },
};

let shared: { editor: Editor; scratch: ReturnType<typeof scratchFolder> } | undefined;
let turns = 0;

async function closeShared(): Promise<void> {
  await shared?.editor.close();
  shared?.scratch.remove();
  shared = undefined;
}

/** For the files that call `editorWith`: it closes their window after the last of them. */
export const test = base.extend<{ sharedWindow: undefined }>({
  sharedWindow: [
    // eslint-disable-next-line no-empty-pattern -- vitest reads the pattern
    ({}, use) => use(undefined).then(closeShared),
    { scope: 'worker', auto: true },
  ],
});

/** Undoes what the last file's tests did to the window and its workspace. */
async function clear(page: Page, workspace: string): Promise<void> {
  await page.keyboard.press('Escape');
  await page.locator('.statusbar').click({ position: { x: 700, y: 8 } });
  await page.keyboard.press('F9');
  await page.locator('.tab').first().waitFor({ state: 'detached' });
  await page.locator('.explorer-folders-view').waitFor();
  for (const name of readdirSync(workspace)) rmSync(join(workspace, name), { recursive: true });
  await page.locator('.explorer-item').first().waitFor({ state: 'detached' });
  // As another window would say that the extension's global state, with its consent, is now empty.
  await page.evaluate(() =>
    new BroadcastChannel('vscode-web-state-db-global').postMessage({
      changed: new Map([['attnscope.attnscope', '{}']]),
    }),
  );
}

export async function editorWith(files: Files, options: Options = {}) {
  if (options.isFirstUse) await closeShared();
  const isNew = !shared;
  const { editor, scratch } = (shared ??= {
    editor: await startEditor({
      vsix: [fromEnvironment('ATTNSCOPE_VSIX')],
      keybindings: [CLEARING],
    }),
    scratch: scratchFolder(),
  });
  const { page } = editor;
  const workspace = join(scratch.path, 'project');
  const python = fromEnvironment('ATTNSCOPE_PYTHON');
  const title = `project ${++turns}`;
  const shoot = (name: string) =>
    page.screenshot({ path: join(ROOT, '.tools', 'screenshots', `${name}.png`) });
  afterEach(({ task }) => task.result?.state === 'fail' && shoot('failure'));
  try {
    if (isNew) mkdirSync(workspace);
    else await clear(page, workspace);
    writeFiles(workspace, files);
    const settings = {
      'attnscope.pythonPath': options.forks ? forkingPython(python, scratch.path) : python,
      'workbench.colorTheme': 'Default Dark Modern',
      'window.title': title,
      ...options.settings,
    };
    editor.configure(settings);
    await page.setViewportSize(options.viewport ?? VIEWPORT);
    if (isNew) await editor.open(workspace);
    // The title shows that the settings have been read. The editor can miss a write to their file.
    await vi.waitFor(async () => {
      await page
        .waitForFunction((title) => document.title === title, title, { timeout: 10_000 })
        .catch((error: unknown) => {
          editor.configure(settings);
          throw error;
        });
    }, 90_000);
  } catch (error) {
    await shoot('failure').finally(closeShared);
    throw error;
  }
  return { editor, page, view: webview(page), workspace, shoot };
}
