/** The built VSIX, installed in a clean editor and used with mouse and keyboard. */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { loadResults } from '../../extension/analysis/read/head-group';
import { readCapture } from '../../extension/capture/folder';
import { caseFile } from '../support/files';
import { editorWith, test } from '../support/installed';
import { ENDLESS_SCRIPT } from '../support/processes';
import { agreeToRun, choose, lens, notification, openFile, runCommand } from '../support/workbench';

const MARKUP = '<img src=x>';
const { editor, page, view, shoot } = await editorWith({
  'bug.py': caseFile('logit-growth/bug.py'),
  'fixed.py': caseFile('logit-growth/fixed.py'),
  'kernel.py': caseFile('ring-shards/bug.py'),
  'endless.py': ENDLESS_SCRIPT,
  'named.py': caseFile('chat-left-padding/bug.py').replace(
    'model = ChatModel()',
    `ChatModel.__name__ = "${MARKUP}"\nmodel = ChatModel()`,
  ),
});

const caption = () => view.locator('.caption').innerText();
const picked = async (label: string) =>
  Number(
    await view
      .locator(`vscode-dropdown[aria-label="${label}"]`)
      .evaluate((element: HTMLInputElement) => element.value),
  );

function pixels(): Promise<string[]> {
  return view.locator('canvas').evaluate((canvas: HTMLCanvasElement) => {
    const { data } = canvas.getContext('2d')!.getImageData(0, 0, canvas.width, canvas.height);
    return Array.from({ length: data.length / 4 }, (_, at) =>
      data.slice(4 * at, 4 * at + 3).join(),
    );
  });
}

/** Straight from the capture's files, past the engine and the panel. */
function captured(call: number, sample: number, head: number, role: string) {
  const store = join(editor.userData, 'User/globalStorage/attnscope.attnscope/captures');
  const capture = readCapture(join(store, readdirSync(store).sort().at(-1)!));
  return loadResults(capture.calls.at(call)!, capture.source, [{ sample, head }]).find(
    (result) => result.role === role,
  )!.measured;
}

test('a click on the lens runs the script, and the verdict appears on the lens and in Problems', async () => {
  await openFile(page, 'bug.py');
  await expect.poll(() => lens(page, 'Check backward pass').count()).toBe(2);
  await lens(page, 'Check backward pass').last().click();
  expect(await agreeToRun(page)).toContain('checkpoints and logging included');
  await notification(page, 'Checking bug.py').getByRole('button', { name: 'Cancel' }).waitFor();
  await lens(page, /block\.self_attn: gradients are wrong from step 0 and NaN at step \d/)
    .last()
    .waitFor();
  await page
    .locator('.statusbar-item[aria-label*="Replayed by Dawn"][aria-label*="editor\'s own Node"]')
    .waitFor();
  await runCommand(page, 'View: Focus Problems');
  await page
    .locator('.markers-panel', { hasText: 'so backward cannot rebuild the softmax' })
    .waitFor();
  await runCommand(page, 'View: Toggle Panel Visibility');
});

test('the heatmap opens on the head with most NaN and Inf, and colours exactly those cells', async () => {
  await expect.poll(caption).toMatch(/holds NaN or Inf/);
  const role = (await caption()).slice(0, 2).toLowerCase();
  const values = captured(-1, await picked('Sample'), await picked('Head'), role);
  const bad = (of: ArrayLike<number>) =>
    Array.from(of).filter((value) => !Number.isFinite(value)).length;
  expect(bad(values)).toBe(
    Math.max(...Array.from({ length: 16 }, (_, at) => bad(captured(-1, at >> 1, at % 2, role)))),
  );

  const kindOfColour = (colour: string) =>
    ({ '204,0,255': 'nan', '255,255,255': 'inf' })[colour] ?? 'finite';
  const kindOfValue = (value: number) =>
    Number.isFinite(value) ? 'finite' : Number.isNaN(value) ? 'nan' : 'inf';
  expect((await pixels()).map(kindOfColour)).toEqual(Array.from(values, kindOfValue));
  expect(await view.locator('.heatmap .axes').textContent()).toMatch(/head dimension(query|key)/);
  expect(await view.locator('.legend').innerText()).toContain(
    `NaN (${values.filter(Number.isNaN).length.toLocaleString('en')})`,
  );
  expect(await view.locator('.chart figcaption strong').allInnerTexts()).toEqual([
    'Largest score',
    'Gradient norm (dQ, dK, dV)',
  ]);
  expect(await view.locator('.chart .cross').count()).toBe(1);
  await runCommand(page, 'View: Toggle Primary Side Bar Visibility');
  await shoot('dark');
  await runCommand(page, 'View: Toggle Primary Side Bar Visibility');
});

test('call, sample, head and gradient can be picked, and hovering gives the exact value', async () => {
  await choose(view, 'Call', 'step 0: wrong');
  await expect.poll(caption).toMatch(/is wrong: it differs from the float64 replay/);
  await choose(view, 'Sample', '3');
  await choose(view, 'Head', '1');
  await view.locator('vscode-radio', { hasText: 'dQ' }).click();
  await view.locator('vscode-radio', { hasText: 'Error' }).click();
  await expect.poll(caption).toMatch(/^dQ of sample 3, head 1/);

  const { width, height } = (await view.locator('canvas').boundingBox())!;
  await view
    .locator('canvas')
    .hover({ position: { x: (width * 40.5) / 128, y: (height * 7.5) / 24 } });
  await expect.poll(() => view.locator('.tooltip strong').innerText()).toBe('dQ: query 7, dim 40');
  const [measured, replayed, error] = (await view.locator('.tooltip .number').allInnerTexts()).map(
    Number,
  );
  expect(Math.fround(measured)).toBe(captured(0, 3, 1, 'dq')[7 * 128 + 40]);
  expect(Math.abs(error - (measured - replayed))).toBeLessThanOrEqual(
    1e-6 * Math.max(Math.abs(measured), Math.abs(replayed)),
  );
});

test('a dot in the chart opens its step, and the colours follow the theme', async () => {
  await view.locator('.chart').first().scrollIntoViewIfNeeded();
  const dot = (await view.locator('.chart circle').nth(1).boundingBox())!;
  await page.mouse.click(dot.x + dot.width / 2, dot.y + dot.height / 2);
  await expect
    .poll(() =>
      view
        .locator('vscode-dropdown[aria-label="Call"]')
        .evaluate((element: HTMLInputElement) => element.value),
    )
    .toBe('1');
  await view.locator('[aria-busy="false"]').waitFor();
  const dark = await pixels();
  await runCommand(page, 'Preferences: Toggle between Light/Dark Themes');
  await expect.poll(pixels).not.toEqual(dark);
  await view.locator('vscode-checkbox').click();
  await shoot('light');
});

test('fixed.py comes out clean, from the palette', async () => {
  await page.locator('.tab', { hasText: /^bug\.py/ }).click();
  await openFile(page, 'fixed.py');
  await runCommand(page, 'Attnscope: Check Backward Pass');
  await lens(page, 'No fault found in 30 steps').waitFor();
  await view.locator('.card.clean').waitFor();
  await expect.poll(caption).toMatch(/float32 replay on Dawn/);
  await shoot('clean');
});

test("a module's name stays text", async () => {
  await openFile(page, 'named.py');
  await runCommand(page, 'Attnscope: Check Backward Pass');
  await view.locator('.card.error', { hasText: `${MARKUP}: gradients are wrong` }).waitFor();
  expect(await view.locator('img').count()).toBe(0);
  await expect.poll(caption).toMatch(/is wrong/);
  await shoot('masked');
});

test("a kernel's finding shows its proof, and links to its backward and to its page", async () => {
  await openFile(page, 'kernel.py');
  await runCommand(page, 'Attnscope: Check Backward Pass');
  await view.locator('.card.error', { hasText: 'dQ and dK are wrong. dV is right.' }).waitFor();
  expect(await view.locator('.proof').innerText()).toMatch(/^Verified.* \d+% → [\d.]+e-\d/);
  await expect.poll(caption).toMatch(/is wrong/);
  await view.getByText('Why, and the evidence').first().click();
  await view.locator('.finding vscode-link', { hasText: 'kernel.py:25' }).click();
  await page.locator('.statusbar-item', { hasText: 'Ln 25,' }).waitFor();
  await shoot('kernel');
  await view.locator('vscode-link', { hasText: 'What this means' }).click();
  await page.locator('.tab.active', { hasText: 'Preview wrong-gradient.md' }).waitFor();
});

test('progress counts steps, and Cancel stops the run', async () => {
  await openFile(page, 'endless.py');
  await lens(page, 'Check backward pass').first().click();
  await notification(page, '1 of 50 steps, 1 attention call')
    .getByRole('button', { name: 'Cancel' })
    .click();
  await notification(page, 'The check was cancelled').waitFor();
  await lens(page, 'Could not check').waitFor();
});
