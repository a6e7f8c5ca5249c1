/** The walkthrough's examples with no Python, in every kind of theme, and shared as a file; and logs. */
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect } from 'vitest';
import { logOf } from '../explain/expected';
import { overflowOf, seriousFaults } from '../support/accessibility';
import { ROOT, writeFiles } from '../support/files';
import { editorWith, test } from '../support/installed';
import {
  choose,
  lens,
  notification,
  openExample,
  runCommand,
  saveAs,
  THEMES,
  treeRow,
  useTheme,
} from '../support/workbench';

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
  {
    'slurm-7.out': logOf('torchrun').replaceAll('\n', '\r\n'),
    'failures.py': readFileSync(join(ROOT, 'test/explain/failures.py')),
  },
  {
    settings: {
      'attnscope.pythonPath': '/no/python',
      'terminal.integrated.gpuAcceleration': 'off',
    },
    viewport: { width: 1400, height: 1100 },
    isFirstUse: true,
  },
);
const body = view.locator('body');

test('the empty view leads to the walkthrough, whose button opens an example beside its source', async () => {
  await page.locator('.activitybar .action-label[aria-label^="Attnscope"]').click();
  // A new window knows an extension's walkthrough only after some seconds.
  await expect
    .poll(
      async () => {
        await page.locator('.welcome-view-content').getByText('walkthrough').click();
        return page.locator('.getting-started-step', { hasText: 'Find wrong gradients' }).count();
      },
      { interval: 1000 },
    )
    .toBe(1);
  await shoot('walkthrough');
  await page.getByRole('button', { name: 'Open the Example' }).first().click();
  await view.locator('.card.error', { hasText: 'masked-row' }).waitFor();
  await lens(page, /masked-row in Assistant.* · largest score/).waitFor();
  await treeRow(page, 'padded_prompts.py:29, step 0').waitFor();
  await view.locator('.heatmap').waitFor();
  await shoot('example');
  await runCommand(page, 'View: Toggle Primary Side Bar Visibility');
});

test.each(EXAMPLES)('$label is drawn, and is accessible in every theme', async (example) => {
  await openExample(page, example.label);
  await view.locator(example.drawn).first().waitFor();
  await expect.poll(() => view.getByRole('tabpanel').innerText()).toMatch(example.says);
  await view.getByRole('button', { name: 'Export report' }).waitFor();
  // It would edit the installed extension.
  expect(await view.getByRole('button', { name: 'Apply fix' }).count()).toBe(0);
  const faults: Record<string, string[]> = {};
  for (const name of Object.keys(THEMES) as (keyof typeof THEMES)[]) {
    await useTheme(page, workspace, name);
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
  expect(names).toEqual(['Model', 'Heatmap', 'Strides', 'Backends', 'Tiling', 'Shared memory']);
  for (const name of names) {
    await view.getByRole('tabpanel', { name }).waitFor();
    await expect.poll(() => view.locator('[aria-busy="true"]').count()).toBe(0);
    expect.soft([name, await overflowOf(body), await seriousFaults(body)]).toEqual([name, 0, []]);
    await view.locator('.tabs').evaluate((tabs) => tabs.scrollIntoView());
    await shoot(`narrow-${name}`);
    await page.keyboard.press('ArrowRight');
  }
  await page.setViewportSize({ width: 1400, height: 1100 });
  await runCommand(page, 'View: Reset Editor Group Sizes');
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
  await inExplorer('from-cluster', 'Open Capture');
  await view.locator('.finding vscode-link', { hasText: 'padded_prompts.py:30' }).click();
  await page.locator('.statusbar-item', { hasText: 'Ln 30,' }).waitFor();
  expect(await body.innerText()).not.toContain('before your edit');
});

test('a hover gives shapes, strides and dtype, and a name in it stays text', async () => {
  await runCommand(page, 'Show or Focus Hover');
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
  // The workbench hears of a click inside the panel only later.
  const tab = page.locator('.tab', { hasText: 'Attnscope: padded_prompts.py' });
  await tab.click();
  await runCommand(page, 'File: New Untitled Text File');
  await page.locator('iframe.webview').waitFor({ state: 'hidden' });
  await tab.click();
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

test('a capture whose line has been changed since is marked so', async () => {
  await runCommand(page, 'Attnscope: Clear Results');
  const source = readFileSync(join(workspace, 'padded_prompts.py'), 'utf8');
  writeFiles(workspace, { 'padded_prompts.py': source.replace('attn_mask=mask', 'mask') });
  await inExplorer('from-cluster', 'Open Capture');
  await view.getByText('This result is from before your edit').waitFor();
});

async function inExplorer(name: string, command: string) {
  const row = page.locator('.explorer-folders-view .monaco-list-row', { hasText: name });
  await row.click({ button: 'right' });
  await page.getByRole('menuitem', { name: command }).hover();
  await page.keyboard.press('Enter');
}

test('a log is explained from the Explorer, with its numbers drawn and its line found', async () => {
  await runCommand(page, 'Attnscope: Clear Results');
  await runCommand(page, 'View: Close All Editors');
  await inExplorer('slurm-7.out', 'Explain the Error in a Log');
  await view
    .locator('.card.error', { hasText: 'hold 224 elements, but its buffer has 528' })
    .waitFor();
  expect(await view.locator('.logged .quiet').innerText()).toContain('on ranks 0 and 1');
  expect(await view.locator('.flaws').innerText()).toContain('224 to 527');
  await view.locator('vscode-link', { hasText: 'failures.py:21' }).click();
  await page.locator('.statusbar-item', { hasText: 'Ln 21,' }).waitFor();
  expect(await page.locator('iframe.webview').isVisible()).toBe(true);
  await shoot('explained-nested');
});

test('an error is explained from the terminal, and the clipboard keeps its text', async () => {
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await page.evaluate(() => navigator.clipboard.writeText('mine'));
  writeFiles(workspace, { 'short.log': logOf('half_fill') });
  await runCommand(page, 'Terminal: Create New Terminal');
  await page.locator('.terminal-wrapper.active .xterm').click();
  await page.keyboard.type('cat short.log\n');
  await page.locator('.xterm-rows', { hasText: 'without overflow' }).waitFor();
  await runCommand(page, 'Terminal: Select All');
  await runCommand(page, 'Attnscope: Explain the Error Selected in the Terminal');
  await view.locator('.card.error', { hasText: 'half-overflow' }).waitFor();
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe('mine');
  await runCommand(page, 'Terminal: Kill All Terminals');
});

test.each([
  ['flex_backward_overflow', '.fit-map', '131,074 bytes'],
  ['xformers_bias', '.storage', '7,?396'],
  ['cuda_flash_float32', '.backends', 'The math backend takes any dense call'],
  ['own_kernel', '.buffer-bar', '14,336'],
  ['large_scores', '.deciding', 'Possibly logit-range'],
])('%s is explained from the clipboard', async (name, drawn, says) => {
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await page.evaluate((text) => navigator.clipboard.writeText(text), logOf(name));
  await runCommand(page, 'Attnscope: Explain the Error in the Clipboard');
  await expect.poll(() => body.innerText()).toMatch(new RegExp(says));
  await view.locator(drawn).first().waitFor();
  await shoot(`explained-${name}`);
  expect.soft(await seriousFaults(body)).toEqual([]);
});

test("the deciding check runs the log's script", async () => {
  await view.getByRole('button', { name: 'Check the script' }).click();
  expect(await page.locator('.monaco-dialog-box').innerText()).toContain('really runs failures.py');
});
