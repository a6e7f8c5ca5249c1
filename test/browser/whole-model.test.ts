/** A leak in the real editor: its line, its map, the hover, and the clean report once it is fixed. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { seriousFaults } from '../support/accessibility';
import { ROOT } from '../support/files';
import { editorWith, test } from '../support/installed';
import { agreeToRun, lens, notification, openFile, runCommand } from '../support/workbench';

const FAULTY = readFileSync(join(ROOT, 'examples', 'centred_convolution.py'), 'utf8');
const { page, view, shoot } = await editorWith({ 'train.py': FAULTY }, { forks: true });

test('a leak is on its line, with a map of the cells that moved and must not', async () => {
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').first().click();
  await agreeToRun(page);
  await lens(page, 'leak in Writer.local').first().waitFor();
  // A kernel of 5 reads two tokens ahead: 19 + 18 cells at this length.
  await view.getByText('Of the cells that must stay empty, 37 moved').waitFor();
  expect(await view.locator('.reach .cells rect.leak').count()).toBe(37);
  expect(await view.locator('.reach .cells rect.held').count()).toBe((20 * 19) / 2 - 37);
  expect(await seriousFaults(view.locator('body'))).toEqual([]);
  await shoot('leak');
});

test('the hover says what the attention does', async () => {
  await page.locator('.view-line', { hasText: 'is_causal=True' }).getByText('mixed').click();
  await runCommand(page, 'Show or Focus Hover');
  // An earlier file's hover can still be in the shared window.
  await page
    .locator('.monaco-hover', { hasText: /causal;\sno\spadding\shidden;\s4\sheads\sof\s8/ })
    .waitFor();
  await shoot('layer-hover');
  await page.keyboard.press('Escape');
});

test('once it is fixed, the panel lists what held', async () => {
  await view.getByRole('button', { name: 'Apply fix' }).click();

  await notification(page, 'Applied:').getByRole('button', { name: 'Check Again' }).click();
  await view.getByText('Held: predictions do not depend on later tokens (exactly)').waitFor();
  await shoot('experiments-held');
});
