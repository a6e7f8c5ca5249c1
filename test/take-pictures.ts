/** The pictures of the walkthrough and the manual, from the real editor. `npm run record-examples` starts it. */
import { join } from 'node:path';
import { EXAMPLES } from '../extension/editor/captures/examples';
import { startEditor } from './support/code-server';
import { fromEnvironment, ROOT, scratchFolder, writeFiles } from './support/files';
import { GROWING_HEAD } from './support/growing-head';
import {
  agreeToRun,
  lens,
  openExample,
  openFile,
  runCommand,
  useTheme,
  webview,
} from './support/workbench';

/** Where each picture starts, and its height. */
const SUBJECTS: Record<string, [string, number]> = {
  heatmap: ['.caption', 345],
  strides: ['.stride-table', 455],
  nested: ['.nested h2', 440],
  tiling: ['.tile-grid', 560],
  memory: ['h2:has-text("Buffers")', 405],
};

const workspace = scratchFolder();
// These would show the paths of this machine.
const settings = {
  'breadcrumbs.enabled': false,
  'window.title': 'examples',
  'attnscope.pythonPath': fromEnvironment('ATTNSCOPE_PYTHON'),
  'attnscope.args': ['--layer=3'],
};
const editor = await startEditor({ vsix: [fromEnvironment('ATTNSCOPE_VSIX')], settings });
const { page } = editor;
const view = webview(page);

async function inBothThemes(
  name: string,
  clip: { x: number; y: number; width: number; height: number },
) {
  for (const theme of ['light', 'dark'] as const) {
    await useTheme(page, workspace.path, theme);
    await page.waitForTimeout(1000);
    await page.screenshot({
      path: join(ROOT, 'media', 'walkthrough', `${name}-${theme}.png`),
      clip,
    });
  }
}

try {
  await page.setViewportSize({ width: 1300, height: 1500 });
  await editor.open(
    writeFiles(workspace.path, { '.vscode/settings.json': '{}', 'train.py': GROWING_HEAD }),
  );
  await runCommand(page, 'View: Close Primary Side Bar');
  for (const { view: id, label } of EXAMPLES) {
    await openExample(page, label);
    const [selector, height] = SUBJECTS[id];
    await view.locator(selector).first().waitFor();
    await page.waitForTimeout(3000);
    const { y } = (await view.locator(selector).first().boundingBox())!;
    const { x, width } = (await page.locator('iframe.webview').boundingBox())!;
    await inBothThemes(id, { x, y: y - 6, width, height });
  }
  await runCommand(page, 'Attnscope: Clear Results');
  await page.setViewportSize({ width: 1800, height: 1060 });
  await openExample(page, 'Heatmap');
  await runCommand(page, 'View: Show Attnscope');
  await page.mouse.move(800, 990);
  await page.waitForTimeout(4000);
  await page.screenshot({ path: join(ROOT, 'docs', 'screenshot.png') });
  const { x, y } = (await page.locator('.view-line', { hasText: /^\s*mask\s=/ }).boundingBox())!;
  await inBothThemes('lenses', { x, y: y - 4, width: 600, height: 400 });
  await runCommand(page, 'Attnscope: Clear Results');
  await runCommand(page, 'View: Close All Editors');
  await runCommand(page, 'View: Show Explorer');
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').last().click();
  await agreeToRun(page);
  await view.locator('.head-history .chart').first().waitFor({ timeout: 120_000 });
  await runCommand(page, 'Notifications: Clear All Notifications');
  await page.waitForTimeout(2000);
  const clip = (await page.locator('iframe.webview').boundingBox())!;
  await page.screenshot({ path: join(ROOT, 'docs', 'map.png'), clip });
} finally {
  await editor.close();
  workspace.remove();
}
