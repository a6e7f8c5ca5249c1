/** Two captures compared from the Explorer, two models from a lens, and a reproducer saved from the panel. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { extname, join } from 'node:path';
import { expect } from 'vitest';
import { readCapture } from '../../extension/capture/folder';
import { readHeader } from '../../extension/capture/safetensors';
import { overflowOf, seriousFaults } from '../support/accessibility';
import { ROOT, writeFiles } from '../support/files';
import { editorWith, test } from '../support/installed';
import { agreeToRun, choose, lens, openFile, saveAs } from '../support/workbench';

const EXAMPLE = join(ROOT, 'examples/recorded/padded_prompts');
const copyAs = (name: string) =>
  readdirSync(EXAMPLE, { recursive: true, encoding: 'utf8' })
    .filter((path) => extname(path))
    .map((path) => [join(name, path), readFileSync(join(EXAMPLE, path))]);
const { page, view, workspace, shoot } = await editorWith(
  {
    ...Object.fromEntries(['first', 'second'].flatMap(copyAs)),
    'parity.py': readFileSync(join(ROOT, 'examples/port_parity.py')),
  },
  { settings: { 'attnscope.engine': 'cpu' }, forks: true },
);

/** Adds to one number of the first call. */
function change(folder: string, role: 'k' | 'out', index: number[], by: number) {
  const [{ tensors, stored }] = readCapture(folder).calls;
  const { path, key, start } = stored[role]!;
  const [bytes, { entries, dataBytes }] = [readFileSync(path), readHeader(path)];
  const { strides, storageOffset } = tensors[role]!;
  const element = index.reduce((sum, at, axis) => sum + at * strides[axis], storageOffset - start);
  const at = bytes.length - dataBytes + entries.get(key)!.data_offsets[0] + 4 * element;
  bytes.writeFloatLE(bytes.readFloatLE(at) + by, at);
  writeFileSync(path, bytes);
}

const capture = (name: string) =>
  page.locator(`.explorer-folders-view [aria-label*="${name}"][aria-label*="Attnscope capture"]`);

async function fromMenuOf(name: string, item: string) {
  await capture(name).click({ button: 'right' });
  await page.getByRole('menuitem', { name: item }).hover();
  await page.keyboard.press('Enter');
}

test('two captures selected in the Explorer open on the head and number that differ', async () => {
  change(join(workspace, 'second'), 'k', [1, 1, 1, 0], 4);
  change(join(workspace, 'second'), 'out', [1, 1, 1, 0], 1);
  for (const name of ['first', 'second']) await capture(name).click({ modifiers: ['Control'] });
  await fromMenuOf('second', 'Compare Two Runs');
  await view
    .getByRole('heading', { name: /step 0, in Assistant: the inputs already differ/ })
    .waitFor();
  await view.locator('.caption', { hasText: /sample 1, head 1, k differs .* row 1,/ }).waitFor();
  for (const key of ['ArrowDown', 'ArrowDown']) await view.locator('canvas').press(key);
  const difference = await view.locator('.tooltip .number').last().innerText();
  expect(Number(difference)).toBeCloseTo(-4, 5);
  await shoot('comparison');
  await choose(view, 'Head', '0');
  await view.locator('.caption', { hasText: 'head 0, k is the same in both runs' }).waitFor();
});

test("a lens on assert_close names both causes, with A's line beside B's", async () => {
  await page.locator('.tab', { hasText: 'Two runs' }).click({ button: 'middle' });
  await openFile(page, 'parity.py');
  await page.locator('.view-line', { hasText: 'HEADS,' }).first().click();
  await page.keyboard.press('Control+End');
  await lens(page, "Why don't they match?").click();
  await agreeToRun(page);
  await view.getByRole('heading', { name: /as neighbours, A as halves; parity.py:45/ }).waitFor();
  expect(await view.locator('.cause code').allInnerTexts()).toEqual([
    'a, b = x.chunk(2, dim=-1)',
    'a, b = x[..., ::2], x[..., 1::2]',
    expect.stringContaining('is_causal=True'),
    'visible = visible.triu(-7)',
  ]);
  await view.locator('.cause').getByText('parity.py:45').click();
  await page.getByText(/^Ln 45,/).waitFor();
  await view.locator('canvas').waitFor();
  await shoot('two-models');
  await view
    .getByRole('img', { name: /by layer/ })
    .locator('g')
    .nth(2)
    .click();
  await expect
    .poll(() =>
      view
        .getByRole('combobox', { name: 'Call' })
        .locator('.selected-value')
        .textContent({ timeout: 5000 }),
    )
    .toContain('call 6');
  await view.getByRole('img', { name: /^By position/ }).waitFor();
});

test('the page is accessible, and fits a narrow panel', async () => {
  const body = view.locator('body');
  await page.setViewportSize({ width: 660, height: 1000 });
  await expect.poll(() => body.evaluate(({ clientWidth }) => clientWidth)).toBeLessThan(340);
  await expect.poll(() => overflowOf(body)).toBe(0);
  expect(await seriousFaults(body)).toEqual([]);
  await shoot('two-models-narrow');
  await page.setViewportSize({ width: 1500, height: 1000 });
  await page.locator('.tab', { hasText: 'Two models' }).click({ button: 'middle' });
});

test('two scripts selected in the Explorer are run, the first as the reference', async () => {
  const script = (scale: number) => `import torch
qkv = torch.nn.Linear(16, 48)(torch.randn(2, 12, 16)).chunk(3, -1)
torch.nn.functional.scaled_dot_product_attention(*qkv, scale=${scale})`;
  writeFiles(workspace, { 'a.py': script(0.25), 'b.py': script(1) });
  const row = (name: string) =>
    page.locator('.explorer-folders-view .monaco-list-row', { hasText: name });
  await row('a.py').click();
  await row('b.py').click({ modifiers: ['Control'] });
  await row('b.py').click({ button: 'right' });
  await page.getByRole('menuitem', { name: 'Compare This Script' }).hover();
  await page.keyboard.press('Enter');
  await view.getByRole('heading', { name: /^B scales the scores by 1, .* b.py:3$/ }).waitFor();
  await page.locator('.tab', { hasText: 'Two runs' }).click({ button: 'middle' });
});

test("a result's button saves a reproducer, and opens its script", async () => {
  await capture('first').click();
  await fromMenuOf('first', 'Open Capture');
  await view.getByRole('button', { name: 'Save reproducer' }).click();
  await saveAs(page, 'reproduce-masked-row', join(workspace, 'for a report'));
  await page.locator('.view-line', { hasText: /Attnscope\sfound\smasked-row/ }).waitFor();
  await page.getByRole('button', { name: 'Show the Folder' }).click();
  await page.locator('.explorer-folders-view').getByText('tensors.safetensors').waitFor();
  expect(readdirSync(join(workspace, 'for a report'))).toEqual([
    'reproduce.py',
    'tensors.safetensors',
  ]);
});
