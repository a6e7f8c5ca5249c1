/** The walkthrough's examples with no Python, in every kind of theme, and shared as a file. */
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { overflowOf, seriousFaults } from '../support/accessibility';
import { ROOT, writeFiles } from '../support/files';
import { editorWith } from '../support/installed';
import { choose, lens, notification, runCommand, saveAs, treeRow } from '../support/workbench';

const THEMES = {
  light: ['Default Light Modern', 'vscode-light'],
  contrast: ['Default High Contrast', 'vscode-high-contrast'],
  'contrast-light': ['Default High Contrast Light', 'vscode-high-contrast-light'],
  dark: ['Default Dark Modern', 'vscode-dark'],
};
const EXAMPLES = [
  { id: 'heatmap', label: 'Heatmap', drawn: '.heatmap', says: /dQ of sample 1, head \d is wrong/ },
  {
    id: 'strides',
    label: 'Strides',
    drawn: '.storage',
    says: /Read with the strides of the output/,
  },
  {
    id: 'nested',
    label: 'Nested offsets',
    drawn: '.blocks',
    says: /no item holds elements 480 to 799/,
  },
  {
    id: 'tiling',
    label: 'Tiling',
    drawn: '.tiling[aria-busy="false"]',
    says: /the call's own mask/,
  },
  {
    id: 'memory',
    label: 'Shared memory',
    drawn: '.fit-map',
    says: /135,680 bytes, 34,304 too many/,
  },
];

const { page, view, workspace, shoot } = await editorWith(
  { 'notes.txt': '' },
  { settings: { 'attnscope.pythonPath': '/no/python' }, viewport: { width: 1400, height: 1100 } },
);
const body = view.locator('body');

async function useTheme(name: keyof typeof THEMES) {
  const [theme, kind] = THEMES[name];
  writeFiles(workspace, {
    '.vscode/settings.json': JSON.stringify({ 'workbench.colorTheme': theme }),
  });
  await view.locator(`body[data-vscode-theme-kind="${kind}"]`).waitFor();
}

async function openExample(label: string) {
  await runCommand(page, 'Attnscope: Open a Recorded Example');
  await page.locator('.quick-input-list .monaco-list-row', { hasText: label }).first().click();
  await view.getByRole('tab', { name: label, selected: true }).waitFor();
}

test('the empty view leads to the walkthrough, whose button opens an example beside its source', async () => {
  await page.locator('.activitybar .action-label[aria-label^="Attnscope"]').click();
  await page.locator('.welcome-view-content').getByText('walkthrough').click();
  await page.locator('.getting-started-step', { hasText: 'Find wrong gradients' }).waitFor();
  await shoot('walkthrough');
  await page.getByRole('button', { name: 'Open the Example' }).first().click();
  await view.locator('.card.error', { hasText: 'masked-row' }).waitFor();
  await lens(page, /masked-row in Assistant.* · largest score/).waitFor();
  await treeRow(page, 'padded_prompts').waitFor();
  await view.locator('.heatmap').waitFor();
  await shoot('example');
  await runCommand(page, 'View: Toggle Primary Side Bar Visibility');
});

test.each(EXAMPLES)('$label is drawn, and is accessible in every theme', async (example) => {
  await openExample(example.label);
  await view.locator(example.drawn).first().waitFor();
  await expect.poll(() => view.getByRole('tabpanel').innerText()).toMatch(example.says);
  const faults: Record<string, string[]> = {};
  for (const name of Object.keys(THEMES) as (keyof typeof THEMES)[]) {
    await useTheme(name);
    await shoot(`example-${example.id}-${name}`);
    faults[name] = await seriousFaults(body);
  }
  expect.soft(faults).toEqual({ light: [], contrast: [], 'contrast-light': [], dark: [] });
});

test('the keyboard reaches every tab, and each fits a narrow panel', async () => {
  await page.setViewportSize({ width: 720, height: 1100 });
  await expect.poll(() => body.evaluate(({ clientWidth }) => clientWidth)).toBeLessThan(340);
  await view.getByRole('tab', { selected: true }).press('Home');
  const names = await view.getByRole('tab').allInnerTexts();
  expect(names).toEqual(['Heatmap', 'Strides', 'Backends', 'Tiling', 'Shared memory']);
  for (const name of names) {
    await view.getByRole('tabpanel', { name }).waitFor();
    await expect.poll(() => view.locator('[aria-busy="true"]').count()).toBe(0);
    expect.soft([name, await overflowOf(body), await seriousFaults(body)]).toEqual([name, 0, []]);
    await view.locator('.tabs').evaluate((tabs) => tabs.scrollIntoView());
    await shoot(`narrow-${name}`);
    await page.keyboard.press('ArrowRight');
  }
  await page.setViewportSize({ width: 1400, height: 1100 });
});

test('a capture from another machine opens from the Explorer, on its source here', async () => {
  const capture = join(workspace, 'from-cluster');
  cpSync(join(ROOT, 'examples/recorded/padded_prompts'), capture, { recursive: true });
  const log = join(capture, 'processes/1/events.jsonl');
  const moved = readFileSync(log, 'utf8').replaceAll('"examples/', '"/home/ci/job/');
  writeFileSync(log, moved.replace('"Assistant"', '"</script><img src=x>[a](command:b)"'));
  const source = readFileSync(join(ROOT, 'examples/padded_prompts.py'), 'utf8');
  writeFiles(workspace, { 'padded_prompts.py': `# A line more than on the cluster.\n${source}` });
  await runCommand(page, 'View: Show Explorer');
  const row = page.locator('.explorer-folders-view .monaco-list-row', { hasText: 'from-cluster' });
  await row.locator('[aria-label*="An Attnscope capture"]').waitFor();
  await row.click({ button: 'right' });
  await page.getByRole('menuitem', { name: 'Open Capture' }).hover();
  await page.keyboard.press('Enter');
  await view.locator('vscode-link', { hasText: 'padded_prompts.py:30' }).click();
  await page.locator('.statusbar-item', { hasText: 'Ln 30,' }).waitFor();
});

test('a hover gives shapes, strides and dtype, and a name in it stays text', async () => {
  await page
    .locator('.view-line', { hasText: /^\s*mixed\s=/ })
    .hover({ position: { x: 80, y: 5 } });
  const hover = page.locator('.monaco-hover', { hasText: 'strides' });
  const text = (await hover.innerText()).replaceAll('\u00a0', ' ');
  expect(text).toMatch(/q +float32 +\[2, 2, 32, 16\] +strides \(3072, 16, 96, 1\)/);
  expect(text).toContain('<img src=x>');
  expect(await hover.locator('img[src="x"], a[data-href^="command:b"]').count()).toBe(0);
  await shoot('hover');
});

test('the panel keeps its state while it is hidden', async () => {
  await choose(view, 'Sample', '0');
  await view.locator('.caption', { hasText: 'sample 0' }).waitFor();
  await runCommand(page, 'File: New Untitled Text File');
  await page.locator('iframe.webview').waitFor({ state: 'hidden' });
  await page.locator('.tab', { hasText: 'Attnscope: from-cluster' }).click();
  await view.locator('.caption', { hasText: 'sample 0' }).waitFor();
});

test('the exported report draws the same views in a browser, and loads nothing', async () => {
  const file = join(workspace, 'report.html');
  await choose(view, 'Sample', '1');
  await view.locator('.caption', { hasText: 'sample 1' }).waitFor();
  const pixelsIn = (canvas: typeof body) =>
    canvas.evaluate((each: HTMLCanvasElement) => each.toDataURL());
  const inEditor = await pixelsIn(view.locator('.heatmap canvas'));
  await view.getByRole('button', { name: 'Export report' }).click();
  await saveAs(page, 'report.html', file);
  await notification(page, 'opens in any browser').waitFor();
  expect(existsSync(file)).toBe(true);

  const shared = await page.context().browser()!.newPage({ colorScheme: 'dark' });
  const noise: string[] = [];
  shared.on('request', (request) => noise.push(request.url()));
  shared.on('console', (message) => noise.push(message.text()));
  shared.on('pageerror', ({ message }) => noise.push(message));
  await shared.goto(pathToFileURL(file).href);
  await shared.locator('.card.error', { hasText: '</script><img src=x>' }).waitFor();
  await expect.poll(() => pixelsIn(shared.locator('.heatmap canvas'))).toBe(inEditor);
  await shared.getByRole('radio', { name: 'Attention matrix' }).click();
  await shared.locator('.rebuilt', { hasText: 'they add up to 1 to 32' }).waitFor();
  expect(noise).toEqual([pathToFileURL(file).href]);
  for (const colorScheme of ['dark', 'light'] as const) {
    await shared.emulateMedia({ colorScheme });
    await shared.locator(`body.vscode-${colorScheme}`).waitFor();
    await shared.screenshot({
      path: join(ROOT, `.tools/screenshots/report-${colorScheme}.png`),
      fullPage: true,
    });
    expect.soft(await seriousFaults(shared.locator('body'))).toEqual([]);
  }
  await shared.getByRole('tab', { name: 'Strides' }).click();
  await shared.locator('.storage').first().waitFor();
  await shared.close();
});
