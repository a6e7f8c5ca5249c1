/** Test this kernel, in the real editor: the lens, the map, its views, the saved test and Stop. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { seriousFaults } from '../support/accessibility';
import { ROOT } from '../support/files';
import { editorWith, test } from '../support/installed';
import { choose, lens, notification, openFile, runCommand, saveAs } from '../support/workbench';

const { page, view, shoot, workspace } = await editorWith(
  {
    'kernel.py': readFileSync(join(ROOT, 'examples', 'tiled_kernel.py')),
    'unopened.py': 'def other(query, key, value): pass',
  },
  { settings: { 'attnscope.kernelTests.seconds': 3600 } },
);
const RULE = 'dK is wrong when the key length is not a multiple of 64';

test('the lens sweeps a kernel until it is stopped, and the rule is on the line and in the panel', async () => {
  await openFile(page, 'kernel.py');
  await lens(page, 'Test this kernel').click();
  await notification(page, /: (1[5-9]|[2-9]\d|\d,?\d\d)\d inputs, \d+ failed/).waitFor();
  await lens(page, 'Testing… Stop').click();
  await lens(page, RULE).waitFor();
  await view.getByRole('heading', { name: 'in the last tile only' }).waitFor();
  await choose(view, 'Down', 'Query length');
  await view.locator('.sweep button[title^="Key length 64, query length 64"] .passed').waitFor();
  expect(await view.locator('.sweep button[title^="Key length 64,"] .failed').count()).toBe(0);
  expect(await seriousFaults(view.locator('body'))).toEqual([]);
  await shoot('kernel-map');
});

test('a cell opens its input in the heatmap, the strides and the tiling', async () => {
  const cell = view.getByRole('button', { name: /^Key length (9\d|1[01]\d), .* failed/ }).last();
  const keys = Number(/\d+/.exec((await cell.getAttribute('title'))!));
  await cell.click();
  await view.locator('.caption', { hasText: /^dK of .* is wrong/ }).waitFor();
  await shoot('kernel-heatmap');
  await view.getByRole('tab', { name: 'Strides' }).click();
  await view.locator('.layout', { hasText: 'sequence' }).waitFor();
  await shoot('kernel-strides');
  await view.getByRole('tab', { name: 'Tiling' }).click();
  await view.locator('.input-tiles g .shown').first().waitFor();
  expect(await view.locator('.input-tiles g .wrong-rows').allTextContents()).toEqual([
    `Rows 64 to ${keys - 1} of dK are wrong`,
  ]);
  await shoot('kernel-tiling');
});

test('the failure is saved as a test', async () => {
  await view.getByRole('button', { name: 'Save as test' }).click();
  await saveAs(page, 'test_tiled_attention.py', join(workspace, 'test_saved.py'));
  await page.locator('.tab', { hasText: 'test_saved.py' }).waitFor();
  expect(readFileSync(join(workspace, 'test_saved.py'), 'utf8')).toContain(RULE);
  await shoot('kernel-saved');
});

test('the Testing view lists every kernel, and runs one', async () => {
  await runCommand(page, 'Testing: Focus on Test Explorer View');
  const row = (text: string) => page.locator('.test-explorer .monaco-list-row', { hasText: text });
  await row('unopened.py').waitFor();
  await row('kernel.py').locator('.codicon-testing-failed-icon').waitFor();
  await row('unopened.py').hover();
  await row('unopened.py').getByRole('button', { name: 'Run Test' }).click();
  await notification(page, 'other could not be called').waitFor();
  await row('unopened.py').locator('.codicon-testing-error-icon').waitFor();
  await shoot('kernel-testing-view');
});
