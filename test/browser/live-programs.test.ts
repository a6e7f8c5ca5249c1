/** A notebook on a real ipykernel, and a script under real debugpy, in the real editor. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import type { FrameLocator } from 'playwright-core';
import { afterAll, afterEach, expect, test } from 'vitest';
import { seriousFaults } from '../support/accessibility';
import { startEditor, VIEWPORT } from '../support/code-server';
import { fromEnvironment, ROOT, scratchFolder, SHADER_CACHE, writeFiles } from '../support/files';
import { CELLS, kernelLaunch, notebookOf } from '../support/jupyter/setup';
import { standInExtension } from '../support/stand-ins';
import { lens, notification, openFile, runCommand, THEMES } from '../support/workbench';

const SCRIPT = `import torch
import torch.nn.functional as F

torch.manual_seed(0)
steps = 3
packed = torch.randn(2, 24, 3, 4, 16, requires_grad=True)
q, k, v = packed.permute(2, 0, 3, 1, 4)
scores = q.detach() @ k.detach().mT
scores[1, 2, 5, 7] = torch.nan
ragged = torch.nested.nested_tensor([torch.randn(n, 8) for n in (3, 9, 5)], layout=torch.jagged)
mask = torch.ones(24, 24).tril()
random_state = torch.get_rng_state()
breakpoint()
out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
is_same = torch.equal(random_state, torch.get_rng_state()) and packed.grad is None
open("ended.txt", "w").write(str(is_same))
`;

const scratch = scratchFolder('attnscope-live-');
const launch = kernelLaunch(scratch.path, { MESA_SHADER_CACHE_DIR: SHADER_CACHE });
const workspace = writeFiles(join(scratch.path, 'project été'), {
  'writer.ipynb': notebookOf([
    '# A next-token model',
    CELLS.imports,
    CELLS.model,
    CELLS.build,
    CELLS.train,
  ]),
  'attend.py': SCRIPT,
  '.vscode/launch.json': JSON.stringify({
    configurations: [
      {
        name: 'attend',
        type: 'debugpy',
        request: 'launch',
        program: '${workspaceFolder}/attend.py',
        cwd: '${workspaceFolder}',
        console: 'internalConsole',
      },
    ],
  }),
});
const [bundle] = buildSync({
  entryPoints: [join(ROOT, 'test', 'support', 'jupyter', 'stand-in.ts')],
  bundle: true,
  write: false,
  platform: 'node',
  format: 'iife',
  globalName: 'standIn',
  external: ['vscode'],
  define: { LAUNCH: JSON.stringify(launch) },
}).outputFiles;
const standIn = await standInExtension(
  scratch.path,
  'ms-toolsai.jupyter',
  `${bundle.text} return standIn.activate();`,
  { debuggers: [{ type: 'debugpy', label: 'debugpy' }] },
);
const SETTINGS = {
  'workbench.colorTheme': THEMES.dark[0],
  'debug.internalConsoleOptions': 'neverOpen',
  'notebook.lineNumbers': 'on',
  'attnscope.engine': 'cpu',
};
const editor = await startEditor({
  vsix: [fromEnvironment('ATTNSCOPE_VSIX'), standIn],
  settings: SETTINGS,
});
const { page } = editor;
const shoot = (name: string) =>
  page.screenshot({ path: join(ROOT, '.tools', 'screenshots', `${name}.png`) });
afterEach(({ task }) => task.result?.state === 'fail' && shoot('failure'));
afterAll(() => editor.close().finally(scratch.remove));
// Playwright's own colour scheme would override the inline report's.
await page.emulateMedia({ colorScheme: null });
await editor.open(workspace);

/** A notebook's outputs are a webview too. */
const webviewFor = (purpose: 'panel' | 'outputs'): FrameLocator => {
  const outputs = '[src*="purpose=notebookRenderer"]';
  return page
    .frameLocator(`iframe.webview${purpose === 'outputs' ? outputs : `:not(${outputs})`}:visible`)
    .frameLocator('#active-frame');
};
const view = webviewFor('panel');

async function shootInThemes(name: string): Promise<void> {
  await shoot(`${name}-dark`);
  for (const theme of ['light', 'dark'] as const) {
    editor.configure({ ...SETTINGS, 'workbench.colorTheme': THEMES[theme][0] });
    await view.locator(`body[data-vscode-theme-kind="${THEMES[theme][1]}"]`).waitFor();
    if (theme === 'dark') return;
    await shoot(`${name}-light`);
    await page.setViewportSize({ width: 1000, height: VIEWPORT.height });
    await view.locator('body').evaluate(() => new Promise((drawn) => setTimeout(drawn, 500)));
    await shoot(`${name}-narrow`);
    await page.setViewportSize(VIEWPORT);
  }
}

const row = (list: string, name: string) =>
  page
    .locator(`.${list} .monaco-list-row`)
    .filter({ has: page.locator('.name', { hasText: new RegExp(`^${name}\\b`) }) });

async function fromMenu(list: string, name: string, item: string): Promise<void> {
  await row(list, name).first().click({ button: 'right' });
  const entry = page.getByRole('menuitem', { name: item });
  await entry.hover();
  await page.keyboard.press('Enter');
}

test('a cell needs its kernel to be running', async () => {
  await openFile(page, 'writer.ipynb');
  await lens(page, 'Check this cell').click();
  await notification(page, 'kernel has not been started').waitFor();
  await runCommand(page, 'Notifications: Clear All');
});

test("a click checks the cell in its kernel, and marks the model's cell", async () => {
  await page.getByRole('button', { name: 'Run All' }).click();
  await webviewFor('outputs').getByText('trained 3 steps').waitFor();
  await lens(page, 'Check this cell').click();
  await view.getByText('Of the cells that must stay empty, 37 moved').waitFor();
  await page.locator('.tab', { hasText: 'Attnscope: writer.ipynb:cell 5' }).waitFor();
  await page.locator('.tab', { hasText: /^writer.ipynb/ }).click();
  await page.locator('.notebookOverlay').hover();
  for (let turn = 0; turn < 13; turn++) await page.mouse.wheel(0, 100);
  const inline = webviewFor('outputs').frameLocator('iframe[title="Attnscope report"]');
  await inline.getByText('Of the cells that must stay empty, 37 moved').waitFor();
  await shootInThemes('notebook');

  await runCommand(page, 'File: Save All');
  await page.locator('.tab', { hasText: /^writer.ipynb/ }).click({ button: 'middle' });
  await view.getByText('writer.ipynb:cell 3:12').first().click();
  await lens(page, 'leak in Writer.local').first().waitFor();
  await page.locator('.cell-editor-container .squiggly-warning').first().waitFor();
  await shoot('notebook-finding');
});

test('a fix edits the cell, and counts once the kernel has run it', async () => {
  await view.getByRole('button', { name: 'Apply fix' }).click();
  await notification(page, 'The kernel keeps the old code').waitFor();
  await lens(page, 'Before your edit').first().waitFor();
  await view.getByRole('button', { name: 'Check again' }).click();
  await notification(page, 'The kernel ran the code of In[2]').waitFor();
  await runCommand(page, 'Notifications: Clear All');

  await page.locator('.tab', { hasText: /^writer.ipynb/ }).click();
  await runCommand(page, 'Notebook: Run All');
  await webviewFor('outputs').locator('iframe').waitFor({ state: 'detached' });
  await view.getByRole('button', { name: 'Check again' }).click();
  await view.getByText('Held: predictions do not depend on later tokens').waitFor();
  await runCommand(page, 'File: Save All');
  await runCommand(page, 'View: Close All Editor Groups');
});

test("a paused tensor's menu opens its heatmap and strides", async () => {
  await openFile(page, 'attend.py');
  await page.keyboard.press('F5');
  await fromMenu('debug-variables', 'steps', "Show Tensor's Heatmap");
  await notification(page, 'steps cannot be shown: it is of type int').waitFor();
  await runCommand(page, 'Notifications: Clear All');

  await fromMenu('debug-variables', 'scores', "Show Tensor's Heatmap");
  await view.getByText('1 NaN, the first at [1, 2, 5, 7]').waitFor();
  await view.getByText('scores[1, 2, :, :]').waitFor();
  await view.getByText('NaN (1)').waitFor();
  await view.getByText('when paused at attend.py:14').waitFor();
  expect(await seriousFaults(view.locator('body'))).toEqual([]);
  await shootInThemes('paused-heatmap');
  await view.getByLabel('Axis 1').fill('3');
  await view.getByText('scores[1, 3, :, :]').waitFor();
  await view.getByText('NaN (0)').waitFor();

  await fromMenu('debug-variables', 'k', "Show Tensor's Heatmap");
  await view.getByText('float32 [2, 4, 24, 16] on cpu').waitFor();
  await view.getByRole('tab', { name: 'Strides' }).click();
  await view.getByText('[2, 4, 24, 16] by (4608, 16, 192, 1)').waitFor();
  await shoot('paused-strides');
});

test("a watched nested tensor's menu opens its offsets", async () => {
  await page.locator('.debug-watch').hover();
  await page.getByRole('button', { name: 'Add Expression' }).click();
  await page.locator('.debug-watch input').fill('ragged * 2');
  await page.keyboard.press('Enter');
  await fromMenu('debug-watch', 'ragged', "Show Tensor's Heatmap");
  await view.getByRole('tab', { name: 'Offsets' }).click();
  await view.getByRole('spinbutton', { name: 'Item' }).fill('1');
  await view.getByText('ragged * 2 has 9 tokens, in rows 3 to 11').waitFor();
  await shoot('paused-offsets');
});

test('the call on the paused line is replayed', async () => {
  await fromMenu('debug-variables', 'q', 'Replay the Paused Attention Call');
  await view.getByText('mask-meaning').first().waitFor();
  await view.getByText('attend.py:14').first().waitFor();
  await view.locator('canvas').first().waitFor();
  await shoot('paused-replay');
});

test('on another line it asks for the tensors, and the program goes on unchanged', async () => {
  await page.getByRole('button', { name: /^Step Over/ }).click();
  await row('debug-variables', 'out').waitFor();
  await runCommand(page, 'Attnscope: Replay the Paused Attention Call');
  for (const title of ['is q', 'is k', 'is v', 'the mask', 'four axes', '1 of 2', '2 of 2']) {
    await page.locator('.quick-input-title', { hasText: title }).waitFor();
    await page.keyboard.press('Enter');
  }
  await view.getByText('Its own kernel was not run').waitFor();
  await page.locator('.tab', { hasText: 'attend.py line 15' }).waitFor();
  await shoot('paused-replay-clean');
  await runCommand(page, 'Debug: Continue');
  await expect.poll(() => readFileSync(join(workspace, 'ended.txt'), 'utf8')).toBe('True');
});
