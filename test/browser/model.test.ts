/** The map of a model, its exported report, and the list of runs across a restart. */
import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect } from 'vitest';
import { caseFile, writeFiles } from '../support/files';
import { GROWING_HEAD } from '../support/growing-head';
import { editorWith, test } from '../support/installed';
import {
  agreeToRun,
  choose,
  lens,
  notification,
  openFile,
  runCommand,
  saveAs,
  treeRow,
} from '../support/workbench';

const PADDED = caseFile('chat-left-padding/bug.py');

const { editor, page, view, workspace, shoot } = await editorWith(
  { 'sick.py': GROWING_HEAD, 'padded.py': PADDED },
  { settings: { 'attnscope.tokens': true } },
);
const store = join(editor.userData, 'User/globalStorage/attnscope.attnscope/captures');
const picked = () => view.locator('.head-history h2').innerText();
const caption = () => view.locator('.caption').innerText();

test('a script is asked for its arguments, and the head that moved is the first thing seen', async () => {
  await openFile(page, 'sick.py');
  await lens(page, 'Check backward pass').last().click();
  await agreeToRun(page);
  await notification(page, 'required: --layer')
    .getByRole('button', { name: 'Enter Arguments' })
    .click();
  await page.locator('.quick-input-title', { hasText: 'Arguments for sick.py' }).waitFor();
  await page.keyboard.type('--layer 3\n');
  await view
    .locator('.summary', { hasText: /3\.self_attn, head 2 moved first.*step 2 to .*step 3/ })
    .waitFor();
  expect(await picked()).toBe('Sequential.3.self_attn, head 2');
  await view.locator('.legend', { hasText: '10× from the median (1)' }).waitFor();
  await shoot('map');
  await view.getByRole('slider').press('Home');
  await view.locator('.legend', { hasText: 'from the median' }).waitFor({ state: 'hidden' });
  await view.locator('.chart', { hasText: /Largest score\s*step 0/ }).waitFor();
});

test('a click leads to a head, its heatmap zooms to any row, and the place stays', async () => {
  await choose(view, 'Colour by', 'Entropy');
  const { width, height } = (await view.locator('.map canvas').boundingBox())!;
  await view.locator('.map canvas').click({ position: { x: 0.9 * width, y: 0.4 * height } });
  await expect.poll(picked).toBe('Sequential.2.self_attn, head 3');
  await view.getByRole('button', { name: 'Heatmap' }).click();
  await expect.poll(caption).toMatch(/of sample 0, head 3 agrees/);
  const canvas = view.locator('.heatmap canvas');
  await view.locator('vscode-radio', { hasText: 'dQ' }).click();
  for (let time = 0; time < 3; time++) await canvas.dblclick({ position: { x: 40, y: 319 } });
  await view.getByRole('tab', { name: 'Strides' }).click();
  await view.getByRole('tab', { name: 'Heatmap' }).click();
  await canvas.hover({ position: { x: 2, y: 318 } });
  await view.locator('.tooltip', { hasText: /dQ: query 41\d "[a-z]", dim 0/ }).waitFor();
  expect(await canvas.getAttribute('height')).toBe('24');
  await shoot('zoomed');
  await view.locator('vscode-link', { hasText: 'sick.py:15' }).click();
  await page.locator('.statusbar-item', { hasText: 'Ln 15,' }).waitFor();
});

test('the exported report opens on that head, and has the map', async () => {
  await view.getByRole('button', { name: 'Export report' }).click();
  await saveAs(page, 'sick-report', join(workspace, 'sick.html'));
  await notification(page, 'opens in any browser').waitFor();
  const report = await page.context().browser()!.newPage();
  await report.goto(pathToFileURL(join(workspace, 'sick.html')).href);
  await report.locator('.caption', { hasText: 'of sample 0, head 3 agrees' }).waitFor();
  await report.getByRole('tab', { name: 'Model' }).click();
  await report.locator('.map canvas[aria-label^="Entropy: 4 layers by 4 heads"]').waitFor();
  await report.locator('.chart', { hasText: /Entropy\s*step 0/ }).waitFor();
  await report.close();
});

test('a card has the diff and the proof, and a double click applies the fix once', async () => {
  await page.locator('.tab', { hasText: /^sick\.py/ }).click();
  await openFile(page, 'padded.py');
  await runCommand(page, 'Attnscope: Check Backward Pass');
  await view.locator('.diff .added', { hasText: 'attn_mask=bias == 0' }).waitFor();
  expect(await view.locator('.finding').innerText()).toMatch(/^Gradients are wrong[^]*\d% → \d/);
  await view.locator('.marked', { hasText: /marks query \d/ }).waitFor();
  await view.getByRole('button', { name: 'Apply fix' }).dblclick();
  await notification(page, 'Applied').waitFor();
  await page.keyboard.press('Control+Z');
  await view.getByRole('button', { name: 'Apply fix' }).waitFor();
  expect(await notification(page, 'cannot be made').count()).toBe(0);
  await page.keyboard.press('Control+S');
  await page.locator('.tab.active:not(.dirty)', { hasText: /^padded\.py/ }).waitFor();
});

test('after a restart the runs that are not damaged are listed, and a finding is back on its line', async () => {
  // With the window open, the last test's save could still write over this edit.
  await page.goto('about:blank');
  writeFiles(workspace, { 'padded.py': `# One more line.\n${PADDED}` });
  const storage = join(editor.userData, 'User/workspaceStorage');
  const runs = readdirSync(storage, { recursive: true, encoding: 'utf8' }).find((path) =>
    path.endsWith('runs'),
  )!;
  const diagnosis = { report: { findings: [], coverage: {} } };
  writeFiles(join(storage, runs), {
    'cut.json': '{"build":',
    'partial.json': JSON.stringify({
      subject: 'file:///x.py',
      origin: {},
      baseline: { texts: [] },
      diagnosis,
    }),
  });
  await editor.open(workspace);
  await runCommand(page, 'View: Show Attnscope');
  await treeRow(page, /padded\.py.*before your edit · masked-row/).waitFor();
  await treeRow(page, /masked-row\s*padded\.py:25/).click();
  await lens(page, /Before your edit: masked-row/)
    .first()
    .waitFor();
  await view.locator('.caption', { hasText: 'is wrong' }).waitFor();
  await shoot('restored');
});

test('a run is checked again with its arguments, and deleted with its capture', async () => {
  await treeRow(page, /^\s*sick\.py/)
    .first()
    .hover();
  await treeRow(page, /^\s*sick\.py/)
    .first()
    .getByLabel('Check Again')
    .click();
  await view.locator('.summary', { hasText: 'head 2 moved first' }).waitFor();
  const [padded, sick] = readdirSync(store)
    .filter((name) => !name.includes('.'))
    .sort()
    .slice(-2);
  await runCommand(page, 'Attnscope: Delete Run');
  await page.locator('.monaco-dialog-box').getByRole('button', { name: 'Delete' }).click();
  await expect.poll(() => existsSync(join(store, sick))).toBe(false);

  rmSync(join(store, padded), { recursive: true });
  await treeRow(page, /^\s*padded\.py/)
    .first()
    .click();
  await view.locator('.notice', { hasText: 'pruned or deleted' }).waitFor();
  await view.locator('.finding').waitFor();
});
