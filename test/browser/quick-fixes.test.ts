/** The light bulb and the panel's button, in a file with a BOM, CRLF, tabs and non-ASCII text. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { editorWith, test } from '../support/installed';
import { agreeToRun, lens, notification, openFile } from '../support/workbench';

const FAULTY = [
  'import torch',
  'import torch.nn.functional as F',
  '',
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
  { settings: { 'files.autoSave': 'off' }, forks: true },
);
const line = (text: string) => page.locator('.view-line', { hasText: text });
const added = line('import causal_lower_right');

test('a fix follows its line, is undone in one step, and is checked again', async () => {
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').last().click();
  await agreeToRun(page);
  await lens(page, 'causal-alignment').first().waitFor();
  await view.getByRole('button', { name: 'Apply fix' }).waitFor();
  await line('import torch')
    .first()
    .click({ position: { x: 20, y: 5 } });
  await page.keyboard.press('Control+Home');
  await page.keyboard.type('#\n');

  const button = view.getByRole('button', { name: 'Apply fix' });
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
