/** What a user does in the workbench. */
import type { FrameLocator, Locator, Page } from 'playwright-core';
import { writeFiles } from './files';

/** The palette lists only what was registered when it opened, and a new window takes a moment. */
export async function runCommand(page: Page, title: string, attempts = 15): Promise<void> {
  await page.locator('.statusbar').click({ position: { x: 700, y: 8 } });
  await page.keyboard.press('F1');
  await page.locator('.quick-input-box input').fill(`>${title}`);
  const row = page.locator('.quick-input-list .monaco-list-row', { hasText: title }).first();
  await row.click({ timeout: 4000 }).catch((error) => {
    if (attempts === 1) throw error;
    return runCommand(page, title, attempts - 1);
  });
}

export async function openFile(page: Page, name: string): Promise<void> {
  await page
    .locator('.explorer-folders-view .monaco-list-row', { hasText: name })
    .first()
    .dblclick();
  await page.locator('.tab.active', { hasText: name }).waitFor();
}

export function lens(page: Page, text: string | RegExp): Locator {
  return page.locator('.codelens-decoration a', { hasText: text }).filter({ visible: true });
}

export function notification(page: Page, text: string | RegExp): Locator {
  return page.locator('.notification-list-item', { hasText: text });
}

export async function agreeToRun(page: Page): Promise<string> {
  const dialog = page.locator('.monaco-dialog-box');
  const text = await dialog.innerText();
  await dialog.getByRole('button', { name: 'Run' }).click();
  return text;
}

export function webview(page: Page): FrameLocator {
  return page.frameLocator('iframe.webview').frameLocator('#active-frame');
}

export async function choose(
  view: FrameLocator,
  label: string,
  option: string | RegExp,
): Promise<void> {
  const dropdown = view.locator(`vscode-dropdown[aria-label="${label}"]`);
  await dropdown.click();
  await dropdown.locator('vscode-option', { hasText: option }).first().click();
}

export function treeRow(page: Page, text: string | RegExp): Locator {
  return page.locator('.customview-tree .monaco-list-row', { hasText: text });
}

/** In the save dialog, once it has suggested a name. */
export async function saveAs(page: Page, suggested: string, path: string): Promise<void> {
  const input = page.locator('.quick-input-box input');
  while (!(await input.inputValue()).includes(suggested)) await page.waitForTimeout(100);
  await input.fill(path);
  await input.press('Enter');
}

export const THEMES = {
  light: ['Default Light Modern', 'vscode-light'],
  contrast: ['Default High Contrast', 'vscode-high-contrast'],
  'contrast-light': ['Default High Contrast Light', 'vscode-high-contrast-light'],
  dark: ['Default Dark Modern', 'vscode-dark'],
};

/** Returns once the open panel has it too. */
export async function useTheme(
  page: Page,
  workspace: string,
  name: keyof typeof THEMES,
): Promise<void> {
  const [theme, kind] = THEMES[name];
  writeFiles(workspace, {
    '.vscode/settings.json': JSON.stringify({ 'workbench.colorTheme': theme }),
  });
  await webview(page).locator(`body[data-vscode-theme-kind="${kind}"]`).waitFor();
}

export async function openExample(page: Page, label: string): Promise<void> {
  await runCommand(page, 'Attnscope: Open a Recorded Example');
  await page.locator('.quick-input-title', { hasText: 'Open a recorded example' }).waitFor();
  await page.locator('.quick-input-list .monaco-list-row', { hasText: label }).first().click();
  await webview(page).getByRole('tab', { name: label, selected: true }).waitFor();
}
