/** The light bulb and the panel's button, in a file with a BOM, CRLF, tabs and non-ASCII text. */
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { writeFiles } from '../support/files';
import { editorWith, test } from '../support/installed';
import { agreeToRun, lens, notification, openFile } from '../support/workbench';

const FAULTY = [
  'import os, time',
  'import torch',
  'import torch.nn.functional as F',
  '',
  'while os.path.exists("wait"): time.sleep(0.1)',
  'q, k, v = (torch.randn(1, 2, 12, 8, requires_grad=True) for _ in "qkv")',
  'if __name__ == "__main__":',
  '\tgröße = {"😀": F.scaled_dot_product_attention(q[:, :, 8:], k, v, is_causal=True)}',
  '\tgröße["😀"].square().sum().backward()',
].join('\n');
const FIXED = FAULTY.replace(
  'as F\n',
  'as F\nfrom torch.nn.attention.bias import causal_lower_right\n',
).replace('is_causal=True', 'attn_mask=causal_lower_right(q[:, :, 8:].size(-2), k.size(-2))');
const TITLE = 'Align the causal mask to the bottom right';
const saved = (text: string) => `\ufeff${text.replaceAll('\n', '\r\n')}`;

const { page, view, workspace, shoot } = await editorWith(
  { 'train.py': saved(FAULTY) },
  // A fork would not load a trial's copy.
  { settings: { 'files.autoSave': 'off' } },
);
const line = (text: string) => page.locator('.view-line', { hasText: text });
const added = line('import causal_lower_right');

test('a fix is tried on a copy, and applying it keeps an edit made since', async () => {
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').last().click();
  await agreeToRun(page);
  await lens(page, 'causal-alignment').first().waitFor();
  await view.getByRole('button', { name: 'Try this fix' }).waitFor();
  await line('__main__').click({ position: { x: 20, y: 5 } });
  await page.keyboard.press('ArrowDown');
  // The editor cancels a slow request for the menu that comes right after a cursor move, so the
  // cursor stays where it is between attempts.
  await vi.waitFor(async () => {
    await page.keyboard.press('Control+.');
    await page
      .locator('.action-widget .monaco-list-row', { hasText: `Try this fix: ${TITLE}` })
      .waitFor({ timeout: 10_000 })
      .finally(() => page.keyboard.press('Escape'));
  }, 90_000);
  // Otherwise the trial may end before it is cancelled.
  writeFiles(workspace, { wait: '' });
  await lens(page, 'Try this fix').click();
  await notification(page, 'Trying the fix').getByRole('button', { name: 'Cancel' }).click();
  await lens(page, 'Trying the fix').waitFor({ state: 'hidden' });
  rmSync(join(workspace, 'wait'));
  await view.getByRole('button', { name: 'Try this fix' }).click();

  await view.getByText('The fix works: the script was run with it').waitFor();
  await view.locator('.diff .added', { hasText: 'attn_mask=causal_lower_right' }).waitFor();
  await lens(page, 'Apply the verified fix').waitFor();
  await lens(page, 'causal-alignment').first().waitFor();
  await shoot('try-fix');
  expect(readFileSync(join(workspace, 'train.py'), 'utf8')).toBe(saved(FAULTY));
  expect(await added.count()).toBe(0);

  await line('import torch')
    .first()
    .click({ position: { x: 20, y: 5 } });
  await page.keyboard.press('Control+Home');
  await page.keyboard.type('#\n');
  await notification(page, 'The fix works').getByRole('button', { name: 'Apply' }).click();
  await added.waitFor();
  await view.getByRole('button', { name: 'Apply fix' }).waitFor({ state: 'hidden' });
  await page.keyboard.press('Control+Z');
  await added.waitFor({ state: 'hidden' });
});

test('a fix follows its line, is undone in one step, and is checked again', async () => {
  const button = view.getByRole('button', { name: 'Apply fix' });
  await button.waitFor();
  // The menu closes when the editor scrolls or its lenses move, which may happen late.
  await vi.waitFor(async () => {
    if (await button.isHidden()) return;
    for (const key of ['Escape', 'Control+End', 'Home', 'ArrowUp']) await page.keyboard.press(key);
    await page
      .locator('.lightBulbWidget, .codicon[class*="gutter-lightbulb"]')
      .first()
      .click({ timeout: 10_000 });
    await page
      .locator('.action-widget .monaco-list-row', { hasText: TITLE })
      .waitFor({ timeout: 10_000 });
    await page.keyboard.press('Enter');
    await button.waitFor({ state: 'hidden', timeout: 10_000 });
  }, 90_000);
  await page.keyboard.press('Control+Home');
  await added.waitFor();
  await page.keyboard.press('Control+Z');
  await added.waitFor({ state: 'hidden' });
  await button.click();
  await added.waitFor();
  await shoot('quick-fix');

  await notification(page, `Applied: ${TITLE}`)
    .getByRole('button', { name: 'Check Again' })
    .click();
  await page.locator('.tab.active:not(.dirty)', { hasText: /^train\.py/ }).waitFor();
  expect(readFileSync(join(workspace, 'train.py'), 'utf8')).toBe(saved(`#\n${FIXED}`));
  await lens(page, 'No fault found').first().waitFor();
});
