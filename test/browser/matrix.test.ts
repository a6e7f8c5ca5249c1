/** Predictions, replayed files and the attention matrix, in the built VSIX. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { ROOT } from '../support/files';
import { editorWith, test } from '../support/installed';
import { withSafetensors } from '../support/tensor-files';
import { agreeToRun, choose, lens, notification, openFile, runCommand } from '../support/workbench';

const LENGTH = 1500;
const LONG_CALL = `
import json, torch
from safetensors.torch import save_file
torch.manual_seed(0)
at = torch.arange(${LENGTH})[:, None] * torch.logspace(0, -2.5, 16)
waves = torch.cat([at.sin(), at.cos()], -1).expand(1, 2, -1, -1)
q, k, v, grad_out = 1.5 * waves + torch.randn(waves.shape) / 2, 1.5 * waves.clone(), *torch.randn(2, *waves.shape)
save_file({"q": q, "k": k.contiguous(), "v": v.clone(), "grad_out": grad_out.clone()}, "long.safetensors")
save_file({"q": q}, "partial.safetensors")
small = {name: torch.randn(1, 1, 300, 8) for name in ("q", "k", "v", "grad_out")}
small["q"][..., 250, :] = small["k"][..., 77, :] = 1e30
save_file(small, "overflow.safetensors")
scores = (q[0, 1].double() @ k[0, 1].double().T / 32**0.5).requires_grad_()
weights = scores.masked_fill(~torch.ones(scores.shape, dtype=torch.bool).tril(), -torch.inf).softmax(-1)
(weights @ v[0, 1].double()).backward(grad_out[0, 1].double())
print(json.dumps(torch.stack([scores, weights, scores.grad], -1)[1100:1150, 1000:1050].tolist()))`;

const script = readFileSync(join(ROOT, 'test/cli/scripts/constant_input.py'), 'utf8');
const { page, view, workspace, shoot } = await editorWith(
  { 'train.py': script.replace('default=10', 'default=30') },
  { settings: { 'attnscope.gpu': 'A100' }, forks: true },
);
/** PyTorch's score, probability and dS, from query 1100 and key 1000 on. */
const cells: number[][][] = JSON.parse(withSafetensors(['-c', LONG_CALL], workspace));

const caption = () => view.locator('.caption').innerText();
const show = (name: string) => view.locator('vscode-radio', { hasText: name }).click();
const settled = () => view.locator('.matrix[aria-busy="false"]').waitFor();
const heading = () => view.locator('.tooltip th').first().innerText();

/** Shares of the matrix's area, which is the canvas without its strips. */
async function pointAt(keys: number, queries: number) {
  const { x, y, width, height } = (await view.locator('.matrix .axes > rect').boundingBox())!;
  return [x + keys * width, y + queries * height] as const;
}

async function replayFromPalette(file: string) {
  await runCommand(page, 'Attnscope: Replay Tensors');
  const input = page.locator('.quick-input-box input');
  await page.locator('.quick-input-list .monaco-list-row', { hasText: file }).click();
  await page
    .locator('.quick-input-list .monaco-list-row', { hasText: 'as is_causal=True' })
    .click();
  await page.locator('.quick-input-title', { hasText: '2 of 2' }).waitFor();
  await input.press('Enter');
}

test('a predicted fault is a warning, and opens on the weights that the backend would rebuild', async () => {
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').last().click();
  await agreeToRun(page);
  await lens(
    page,
    /predicted in self_attn: on A100 the efficient backend goes NaN from about step \d+/,
  )
    .last()
    .waitFor();
  await view.locator('.card.warning', { hasText: 'logit-range (predicted)' }).waitFor();
  await settled();
  expect(await view.locator('.rebuilt p').innerText()).toMatch(
    /the efficient backend would rebuild them, they add up to (?!1\.)/,
  );
  await shoot('predicted');
  await choose(view, 'Rebuilt by', 'math');
  await expect
    .poll(() => view.locator('.rebuilt p').innerText())
    .toMatch(/math backend .* add up to 1\./);
});

test('a file that lacks a tensor is refused in words', async () => {
  await replayFromPalette('partial.safetensors');
  await notification(page, 'has no tensor "k"').waitFor();
  await runCommand(page, 'Notifications: Clear All Notifications');
});

test('a file is replayed from the palette', async () => {
  await replayFromPalette('long.safetensors');
  await view.locator('.card.clean', { hasText: 'Replayed, with no NaN or Inf' }).waitFor();
  await expect.poll(caption).toMatch(/^dQ of sample 0, head 0, from the float32 replay on Dawn/);
  await choose(view, 'Head', '1');
  await show('Attention matrix');
  await expect.poll(caption).toMatch(/^Scores of sample 0, head 1, replayed in tiles of 8 × 8/);
  await settled();
  await page.mouse.move(...(await pointAt(0.9, 0.1)));
  expect(await view.locator('.tooltip').innerText()).toMatch(
    /^Queries 1\d\d–1\d\d, keys 13\d\d–13\d\d\s+Hidden/,
  );
  await page.mouse.move(...(await pointAt(0.2, 0.6)));
  await shoot('matrix');
});

test("zooming reaches single cells, whose values are PyTorch's", async () => {
  const point = await pointAt(1025 / LENGTH, 1125 / LENGTH);
  await page.mouse.dblclick(...point);
  await expect.poll(caption).toMatch(/in tiles of 2 × 2/);
  await page.mouse.wheel(0, -800);
  await expect.poll(caption).toMatch(/cell by cell/);
  await show('dS');
  await settled();
  await page.mouse.move(...point);
  const [query, key] = (await heading()).match(/\d+/g)!.map(Number);
  expect(Math.hypot(query - 1125, key - 1025)).toBeLessThan(12);
  const shown = (await view.locator('.tooltip .number').allInnerTexts()).slice(0, 3).map(Number);
  shown.forEach((value, at) =>
    expect(value / cells[query - 1100][key - 1000][at]).toBeCloseTo(1, 3),
  );
  await shoot('cells');
});

test('dragging pans, the keyboard steps and zooms, and Fit shows it whole', async () => {
  const cell = async () => (await heading()).match(/\d+/g)!.map(Number);
  const [from, to] = [await pointAt(0.7, 0.7), await pointAt(0.2, 0.3)];
  await page.mouse.move(...from);
  const grabbed = await cell();
  await page.mouse.down();
  await page.mouse.move(...to, { steps: 4 });
  await page.mouse.up();
  await settled();
  await page.mouse.move(to[0] + 0.01, to[1]);
  await expect.poll(cell).toEqual(grabbed);
  await page.keyboard.press('ArrowRight');
  await expect.poll(cell).toEqual([grabbed[0], grabbed[1] + 1]);
  for (const key of ['-', '-', '-', '-']) await page.keyboard.press(key);
  await expect.poll(caption).toMatch(/in tiles of 2 × 2/);
  await view.locator('vscode-button', { hasText: 'Fit' }).click();
  await show('Probabilities');
  await expect.poll(caption).toMatch(/^Probabilities .* in tiles of 8 × 8/);
  await view.locator('vscode-checkbox').click();
  await runCommand(page, 'Preferences: Toggle between Light/Dark Themes');
  await view.locator('body.vscode-light').waitFor();
  await shoot('probabilities');
});

test('the caption leads to the first score that leaves float32', async () => {
  await replayFromPalette('overflow.safetensors');
  await view.locator('.card.error', { hasText: 'it reaches 2.8e60' }).waitFor();
  await show('Attention matrix');
  await expect
    .poll(caption)
    .toMatch(/A score first leaves the range of float32 at query 250, key 77, where it is 2.83e60/);
  await view.locator('.caption vscode-link').click();
  await expect.poll(caption).toMatch(/cell by cell/);
  await settled();
  await page.mouse.move(...(await pointAt(0.5, 0.5)));
  expect(await heading()).toBe('Query 250, key 77');
  const [tooltip, plot] = await Promise.all(
    ['.tooltip', '.plot'].map((each) => view.locator(each).boundingBox()),
  );
  expect(tooltip!.x).toBeGreaterThanOrEqual(plot!.x);
  await shoot('overflow');
  await page.setViewportSize({ width: 1000, height: 1000 });
  await settled();
  await shoot('narrow');
});
