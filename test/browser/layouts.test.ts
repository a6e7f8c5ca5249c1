/** The strides, nested offsets and backend views, in the built VSIX. */
import type { Locator } from 'playwright-core';
import { expect } from 'vitest';
import { caseFile } from '../support/files';
import { editorWith, test } from '../support/installed';
import { agreeToRun, choose, lens, openFile } from '../support/workbench';

const LARGE = `import torch

class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        return q.view(-1, 48, 64).clone()

k = v = torch.zeros(4, 2048, 48, 64, dtype=torch.bfloat16)
q = torch.zeros(2048, 4, 48, 64, dtype=torch.bfloat16).transpose(0, 1)
Attention.apply(q, k, v).sum().backward()
`;
const MANY = `import torch

lengths = 1 + torch.arange(10_000) % 7
lengths[6000] = -3
offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
x = torch.nested.nested_tensor_from_jagged(torch.randn(40_100, 1, 8), offsets).transpose(1, 2)
torch.nn.functional.scaled_dot_product_attention(x, x, x).values().sum().backward()
`;
const UNDONE = caseFile('bias-alignment/fixed.py').replace(
  '[..., :JOINTS]',
  '[..., :JOINTS].mul(2)',
);

const { page, view, shoot } = await editorWith(
  {
    'mixer.py': caseFile('grad-output-strides/bug.py'),
    'clips.py': caseFile('nested-narrow/bug.py'),
    'pose.py': UNDONE,
    'large.py': LARGE,
    'many.py': MANY,
  },
  {
    settings: { 'workbench.colorTheme': 'Default Light Modern' },
    viewport: { width: 1600, height: 1300 },
    forks: true,
  },
);

const texts = (selector: string) => view.locator(selector).allInnerTexts();
const sums = () => texts('.sum');
const press = (name: string) => view.getByRole('button', { name }).click();
const currentLine = () => page.locator('.statusbar-item', { hasText: /^Ln \d+/ }).innerText();

async function check(script: string, code: string, isFirst = false) {
  if (!isFirst)
    await page.locator('.editor-group-container').first().locator('.tab.active').click();
  await openFile(page, script);
  const active = page.locator('.editor-group-container.active');
  await active.locator(lens(page, 'Check backward pass')).last().click();
  if (isFirst) await agreeToRun(page);
  await page.locator('.tab', { hasText: `Attnscope: ${script}` }).waitFor();
  await view.locator('.card .finding-code', { hasText: code }).waitFor();
  await view.locator('.layout[aria-busy="false"]').waitFor();
}

/** At a share of its width, from its left edge. */
async function pointAt(shape: Locator, share: number) {
  const box = (await shape.boundingBox())!;
  await page.mouse.move(box.x + share * box.width, box.y + box.height / 2);
}

test('a stride fault opens on both tensors, with the offending strides marked', async () => {
  await check('mixer.py', 'stride-mismatch', true);
  await expect.poll(() => texts('.tensor-card h2')).toEqual(['grad_output', 'the output']);
  expect(await texts('.stride-table th[scope="col"]')).toEqual([
    'sample ×2',
    'token ×20',
    'head ×3',
    'dim ×16',
  ]);
  expect(await texts('.offending')).toEqual(['48', '96']);
  await expect
    .poll(sums)
    .toEqual([
      "[0, 1, 0, 0] is at 0 + 0×48 + 1×96 + 0×16 + 0×1 = 96, on a 16-byte boundary. The other tensor's strides point to 48, which is [1, 0, 0, 0].",
      '[0, 1, 0, 0] is at 0 + 0×960 + 1×48 + 0×16 + 0×1 = 48, on a 16-byte boundary.',
    ]);
  const [left, right] = await Promise.all(
    [0, 1].map((at) => view.locator('.storage').nth(at).boundingBox()),
  );
  expect(right!.x).toBeGreaterThan(left!.x + left!.width);
  await shoot('strides');
});

test('pointing at an element marks it in both storages, and pointing at storage names the element', async () => {
  await pointAt(view.getByRole('img', { name: 'Rows of grad_output' }).locator('.row-3'), 5.5 / 16);
  await expect
    .poll(sums)
    .toEqual([
      expect.stringContaining('3×96 + 0×16 + 5×1 = 293, 4 bytes past a 16-byte boundary'),
      expect.stringContaining('3×48 + 0×16 + 5×1 = 149,'),
    ]);
  const storage = view.locator('.storage').last();
  const [run, mark] = await Promise.all(
    ['.row-3', '.active'].map((each) => storage.locator(each).boundingBox()),
  );
  expect((mark!.x + mark!.width / 2 - run!.x) / run!.width).toBeCloseTo(5.5 / 16, 1);
  await pointAt(storage.locator('.row-2'), 1.5 / 16);
  await expect.poll(async () => (await sums())[0]).toMatch(/^\[0, 2, 0, 1\] is at .* = 193,/);
});

test("the chain links to each view's line, and draws the tensor as it was there", async () => {
  await view.locator('.chain li', { hasText: 'mixer.py:47' }).last().locator('vscode-link').click();
  await expect.poll(currentLine).toMatch(/^Ln 47,/);
  expect(await view.locator('.chain .blamed').innerText()).toMatch(/transpose[^]*mixer\.py:48/);
  await view.locator('.chain .blamed button').click();
  await expect
    .poll(async () => (await texts('.traits'))[0])
    .toBe('float32 [6, 20, 16]; stored in the order axis 1, axis 0, axis 2');
});

test('the backend table follows the chosen GPU', async () => {
  await view.getByRole('tab', { name: 'Backends' }).click();
  const row = (name: string) =>
    view.locator('.backends tbody', { hasText: name }).first().innerText();
  await expect.poll(() => row('PyTorch flash')).toMatch(/refuses[^]*float32/);
  expect(await view.locator('tbody.picked th').first().innerText()).toContain('PyTorch efficient');
  await shoot('backends');
  await choose(view, 'Device', 'CPU');
  await expect.poll(() => texts('tbody.picked th')).toEqual([expect.stringContaining('CPU flash')]);
});

test('a bias shows the rows that miss a boundary, its padded twin, and what undid the padding', async () => {
  await check('pose.py', 'bias-alignment');
  await expect.poll(() => texts('.tensor-card h2')).toEqual(['the bias', 'a copy padded to 48']);
  expect(await texts('.offending')).toEqual(['1,849', '43']);
  expect((await texts('.traits'))[0]).toContain('broadcast along sample');
  const [own, twin] = [0, 1].map((at) => view.locator('.storage').nth(at));
  // Of rows 0 to 4, those that start at 43, 86 and 129.
  await expect.poll(() => own.locator('.misaligned').count()).toBe(3);
  expect(await twin.locator('.misaligned').count()).toBe(0);
  expect(await view.locator('.chain .blamed button').innerText()).toBe('mul');
  await pointAt(twin.locator('.padding').first(), 0.1);
  await expect
    .poll(async () => (await sums())[1])
    .toBe('43 is padding, which is not part of the tensor.');
  await shoot('alignment');
});

test('strides are drawn at [4, 2048, 48, 64], to the last element', async () => {
  await check('large.py', 'stride-mismatch');
  await expect.poll(() => texts('.offending')).toEqual(['3,072', '12,288']);
  await shoot('strides-large');
  for (const [axis, at] of [3, 2047, 47, 63].entries())
    await view.locator('.stride-table input').nth(axis).fill(String(at));
  await expect
    .poll(async () => (await sums())[0])
    .toContain('3×3072 + 2047×12288 + 47×64 + 63×1 = 25,165,823');
  expect(await view.locator('.strides rect').count()).toBeLessThan(500);
});

test('a narrowed nested tensor is drawn before and after, with q, k and v and their blocks', async () => {
  await check('clips.py', 'nested-offsets');
  await expect
    .poll(() => texts('.bar figcaption'))
    .toEqual([
      expect.stringMatching(/^Before .*clips\.py:18 7 items in 1,272 elements$/s),
      expect.stringMatching(
        /^After narrow clips\.py:19 has no derivative 3 items in 1,272 elements$/s,
      ),
      ...['q', 'k', 'v'].map((name) => `${name} 3 items in 1,272 elements`),
    ]);
  const after = view.locator('.bar').nth(1);
  const extent = (selector: string) =>
    after.locator(selector).evaluate((path: SVGGraphicsElement) => path.getBBox().width);
  expect((await extent('.flaw')) / (await extent('.buffer'))).toBeCloseTo(648 / 1272, 2);
  await pointAt(after.locator('svg'), 250 / 1272);
  await expect
    .poll(() => view.locator('.readout').innerText())
    .toMatch(/^Item 1: q has 5 tokens, in elements 216 to 335; k has 5/);
  expect(await view.locator('.nested .active').count()).toBe(6);
  await shoot('nested');
  await after.locator('vscode-link').click();
  await expect.poll(currentLine).toMatch(/^Ln 19,/);
});

test('among 10,000 items, one click goes to the one at fault', async () => {
  await check('many.py', 'nested-offsets');
  await expect.poll(async () => (await texts('.flaws'))[0]).toContain('at item 6000');
  await shoot('nested-many');
  await press('Next fault');
  const labels = () => view.locator('.bar').first().locator('svg text').allTextContents();
  await expect.poll(labels).toEqual(expect.arrayContaining(['5998', '6001']));
  await shoot('nested-zoomed');
  await view.getByLabel('Item', { exact: true }).fill('9999');
  await expect.poll(labels).toContain('9999');
  await press('Fit');
  await expect.poll(labels).toEqual([]);
});
