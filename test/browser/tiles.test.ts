/** The tiling and shared-memory views, in the built VSIX, by each of the three ways in. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { ROOT } from '../support/files';
import { editorWith, test } from '../support/installed';
import { agreeToRun, choose, lens, openFile, runCommand } from '../support/workbench';

const PACKED = `import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
import mock_driver

OPTIONS = {"BLOCK_M1": 64, "BLOCK_N1": 128, "BLOCK_M2": 128, "BLOCK_N2": 64}
attend = torch.compile(flex_attention)
documents = torch.arange(600) // 256
packed = lambda b, h, i, j: (i >= j) & (documents[i] == documents[j])
mask = create_block_mask(packed, 1, 1, 600, 600, "cpu")
q, k, v = (torch.randn(1, 2, 600, 64, dtype=torch.bfloat16, requires_grad=True) for _ in "qkv")
out = attend(q, k, v, block_mask=mask, kernel_options=OPTIONS)
out.backward(torch.randn_like(out))

mock_driver.install(86, 13_000)
from triton_attention import arguments, attend_tile
attend_tile[(1,)](*arguments(), 32, 32, num_stages=4)
`;

const copied = ['mock_driver.py', 'triton_attention.py'].map((name) => [
  name,
  readFileSync(join(ROOT, 'test', 'variants', name)),
]);
const { page, view, shoot } = await editorWith(
  { 'packed.py': PACKED, ...Object.fromEntries(copied) },
  {
    settings: {
      'attnscope.gpu': '<b>Slice</b>',
      'attnscope.customGpus': { '<b>Slice</b>': { like: 'a100', sharedPerBlock: 32768 } },
    },
    viewport: { width: 1600, height: 1400 },
  },
);

const text = (selector: string) => view.locator(selector).first().innerText();
const plan = () => text('.plan');
const press = (name: string) => view.getByRole('button', { name, exact: true }).first().click();
const openTab = (name: string) => view.getByRole('tab', { name }).click();
const tileCounts = () => view.locator('.tile-counts .key').allInnerTexts();
const widthOf = async (selector: string) =>
  (await view.locator(selector).first().boundingBox())!.width;

test('the palette opens it with no script, and tells the two failures apart', async () => {
  await runCommand(page, 'Attnscope: Show Tiles and Shared Memory');
  await choose(view, 'PyTorch', '2.6');
  await choose(view, 'GPU', 'A100');
  await expect
    .poll(plan)
    .toMatch(/gets no usable kernel[^]*8 warps[^]*max-autotune[^]*allows 166,912/);
  expect(await view.locator('.advice').count()).toBe(0);
  expect(await view.locator('.across tr', { hasText: 'H100' }).innerText()).toMatch(
    /no kernel\s+✗/,
  );

  await choose(view, 'PyTorch', '2.5');
  await choose(view, 'GPU', 'RTX 4090');
  await expect.poll(plan).toMatch(/does not fit[^]*131,074 bytes.*recorded.*allows 101,376/);
  const [over, room] = await Promise.all(
    ['.flaw', '.buffer'].map((each) => widthOf(`.buffer-bar ${each}`)),
  );
  expect(over / room).toBeCloseTo(131_074 / 101_376 - 1, 1);
  const across = (name: string) => view.locator('.across tr', { hasText: name }).innerText();
  expect(await across('A100')).toMatch(/129\/163\s+✓/);
  expect(await across('<b>Slice</b>')).toMatch(/129\/32\s+✗/);
  await shoot('shared-memory');
});

test('advice can be tried and copied, and the map and the controls follow at once', async () => {
  const advised = await text('.advice code');
  await press('Try');
  await expect.poll(plan).toMatch(/backward fits/);
  expect(await text('.plan code')).toBe(advised);
  expect(await text('.residents')).toMatch(/at most 1 block .*upper bound/);
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await press('Copy');
  await expect.poll(() => page.evaluate(() => navigator.clipboard.readText())).toBe(advised);

  await choose(view, 'PyTorch', '2.10');
  await view.getByRole('button', { name: 'KiB for 32×32 tiles, 2 stages, 4 warps: fits' }).click();
  await expect.poll(plan).toContain('"bwd_num_stages": 2');
  await choose(view, 'BLOCK_M1', '64');
  await expect.poll(plan).toMatch(/gets no usable kernel[^]*multiple[^]*"BLOCK_M1": 64/);
  expect(await view.locator('.plan').getByRole('button').count()).toBe(0);
  await press('Default tiles');
  await view.getByLabel('Head dim').fill('9999');
  await view.getByLabel('Head dim').blur();
  await view.locator('.plan').waitFor({ state: 'hidden' });
  expect(await view.getByRole('alert').allInnerTexts()).toEqual([
    'Enter a whole number from 1 to 4,096.',
  ]);
  await shoot('shared-memory-invalid');
  await view.getByLabel('Head dim').fill('256');
  await view.getByRole('button', { name: /KiB for 16×16 tiles, 1 stage.*: fits/ }).click();
  await expect.poll(plan).toMatch(/^On .* backward fits, but forward does not fit/);
  await shoot('shared-memory-forward');
  const mended = await text('.advice code');
  await press('Copy');
  await expect.poll(() => page.evaluate(() => navigator.clipboard.readText())).toBe(mended);
  await press('Try');
  await expect.poll(() => text('.plan.clean h2')).toMatch(/backward fits$/);
  await press('Default tiles');
  await view.getByLabel('Head dim').fill('64');
  await expect.poll(() => view.locator('.sm span').count()).toBe(2);
  await shoot('shared-memory-fits');

  await view.getByText("Attnscope's own kernels").click();
  await expect
    .poll(() => text('.workgroups'))
    .toMatch(/shared64 64×64 tiles, 256 threads, 32,768 bytes/);
});

test('an example mask is tiled at a real length', async () => {
  await openTab('Tiling');
  await expect
    .poll(tileCounts)
    .toEqual(['120 full', '16 partial', '8 empty, yet computed', '112 empty, skipped', '0 ragged']);
  await view.getByText('More about the call').click();
  for (const name of ['Queries', 'Keys'])
    await view.getByLabel(name, { exact: true }).fill('131072');
  await view.getByLabel('First query').fill('131071');
  await expect.poll(() => text('.tiling')).toContain('queries 122880 to 131071 and keys 0 to 8191');
  expect((await tileCounts())[0]).toBe('16,384 full');
});

test("the lens on a call reads its options, and the interpreter's release", async () => {
  await page.locator('.tab', { hasText: 'Attnscope: Tiles' }).locator('.codicon-close').click();
  await openFile(page, 'packed.py');
  await lens(page, 'Tiles and shared memory').click();
  await expect.poll(plan).toMatch(/On <b>Slice<\/b>[^]*64×128 tiles[^]*"BLOCK_N1": 128/);
  expect(
    await view.locator('vscode-dropdown[aria-label="PyTorch"]').getAttribute('current-value'),
  ).toMatch(/^2\.\d+$/);
  await page.locator('.tab', { hasText: 'Attnscope: Tiles' }).locator('.codicon-close').click();
});

test("a check shows the compiler's figure for the user's kernel, and a prediction for flex", async () => {
  await lens(page, 'Check backward pass').first().click();
  await agreeToRun(page);
  await expect
    .poll(() => text('.buffer-bar'))
    .toMatch(/allows 13,000[^]*14,336 bytes, 1,336 too many/);
  await shoot('triton-kernel');
  await view.locator('.card', { hasText: '(predicted)' }).getByText('Show it').click();
  await expect.poll(plan).toMatch(/On <b>Slice<\/b>, FlexAttention's backward does not fit/);
  expect(await text('.more summary')).toMatch(/bf16, head dim 64, 2 per-token tensors$/);
});

test('the real mask is tiled, and each phase holds its own operands', async () => {
  await openTab('Tiling');
  // Three documents of 256, 256 and 88 tokens, in 10 by 5 tiles.
  await expect
    .poll(tileCounts)
    .toEqual(['4 full', '10 partial', '0 empty, yet computed', '36 empty, skipped', '14 ragged']);
  const resident = () => text('.resident');
  expect(await resident()).toMatch(
    /^Tile 1 of 14\. Held: K and V, rows 0 to 127\. Streamed: Q and dO, rows 0 to 63/,
  );
  await press('Next tile');
  await expect
    .poll(resident)
    .toMatch(/Held: K and V, rows 0 to 127\. Streamed: Q and dO, rows 64 to 127/);
  await shoot('tiling');
  await view.getByRole('radio', { name: 'dQ' }).click();
  await expect
    .poll(resident)
    .toMatch(/Held: Q and dO, rows 0 to 127\. Streamed: K and V, rows 0 to 63/);
  await press('Next program');
  await expect
    .poll(resident)
    .toMatch(/Held: Q and dO, rows 128 to 255\. Streamed: K and V, rows 128 to 191/);
  await view.getByRole('radio', { name: 'forward' }).click();
  await expect.poll(resident).toMatch(/Held: Q, rows 0 to/);
  await view.getByRole('radio', { name: 'backward' }).click();
});

test('statistics are laid over the tiles, and a click opens one in the heatmap', async () => {
  await choose(view, 'Overlay', 'Probabilities');
  await view.getByLabel('Head', { exact: true }).fill('1');
  await view.locator('.tiling[aria-busy="false"] canvas').waitFor();
  const grid = view.locator('.tile-grid .catcher');
  const { width, height } = (await grid.boundingBox())!;
  const position = { x: (4.5 / 10) * width, y: (3.5 / 5) * height };
  await grid.hover({ position });
  await expect
    .poll(() => text('.readout'))
    .toMatch(/^Queries 384 to 511, keys 256 to 319: full\. 8,192 of 8,192 .* Probabilities: 0\.3/);
  await shoot('tiling-overlay');
  await grid.click({ position });
  await expect
    .poll(() => text('.matrix .caption'))
    .toMatch(/sample 0, head 1, replayed cell by cell/);
  const [tile, plot] = await Promise.all(['.region', '.matrix .axes rect'].map(widthOf));
  expect(tile / plot).toBeCloseTo(64 / 160, 1);
  await shoot('tile-in-heatmap');
});
