/** The built VSIX in hosts that differ from the usual one. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { type EditorOptions, startEditor } from '../support/code-server';
import { caseFile, fromEnvironment, scratchFolder, writeFiles } from '../support/files';
import { standInExtension } from '../support/stand-ins';
import {
  agreeToRun,
  lens,
  notification,
  openFile,
  runCommand,
  webview,
} from '../support/workbench';

const PYTHON = fromEnvironment('ATTNSCOPE_PYTHON');
const scratch = scratchFolder('attnscope-hosts-');
afterAll(scratch.remove);

// Its first act is to write down which program started it.
const SCRIPT = `import os, subprocess; open("parent.txt", "wb").write(subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(os.getppid())]))
${caseFile('chat-left-padding/bug.py')}`;

async function openScript(name: string, { vsix = [], ...options }: EditorOptions) {
  const workspace = writeFiles(join(scratch.path, name), {
    'train.py': SCRIPT,
    '.vscode/settings.json': '{"attnscope.write": true}',
  });
  const editor = await startEditor({
    ...options,
    vsix: [fromEnvironment('ATTNSCOPE_VSIX'), ...vsix],
  });
  onTestFinished(() => editor.close());
  await editor.open(workspace);
  await openFile(editor.page, 'train.py');
  return { page: editor.page, parent: join(workspace, 'parent.txt') };
}

test("posing as Electron, it takes the shipped Node and the Python extension's interpreter", async () => {
  const electron = await standInExtension(
    scratch.path,
    'attnscope.electron',
    `Object.defineProperty(process.versions, 'electron', { value: '39.0.0', enumerable: true });
     vscode.window.setStatusBarMessage('posing as Electron');`,
  );
  const pythonExtension = await standInExtension(
    scratch.path,
    'ms-python.python',
    `return { environments: {
       getActiveEnvironmentPath: () => ({ id: 'chosen', path: ${JSON.stringify(PYTHON)} }),
       resolveEnvironment: async ({ path }) => ({ executable: { uri: vscode.Uri.file(path) } }),
     } };`,
  );
  const { page, parent } = await openScript('desktop', {
    vsix: [electron, pythonExtension],
    findsDriver: true,
    settings: { 'attnscope.pythonPath': '/not/this/one' },
  });
  await page.locator('.statusbar-item', { hasText: 'posing as Electron' }).waitFor();
  await lens(page, 'Check backward pass').first().click();
  await agreeToRun(page);
  await page
    .locator(
      '.statusbar-item[aria-label*="Replayed by Dawn"][aria-label*="shipped with the extension"]',
    )
    .waitFor();
  expect(readFileSync(parent, 'utf8')).toMatch(
    /^\S*\/extensions\/attnscope[^/]*\/dist\/runtime\/node /,
  );
  await webview(page).locator('.caption', { hasText: 'is wrong' }).waitFor();
});

test('in an untrusted workspace nothing runs', async () => {
  const settings = {
    'attnscope.pythonPath': PYTHON,
    'security.workspace.trust.startupPrompt': 'never',
  };
  const { page, parent } = await openScript('untrusted', { trusted: false, settings });
  await lens(page, 'Check backward pass').first().click();
  await notification(page, 'runs nothing in a workspace that is not trusted').waitFor();
  await runCommand(page, 'Notifications: Clear All Notifications');
  await runCommand(page, 'Attnscope: Check Set-up');
  await notification(page, 'runs nothing in a workspace that is not trusted').waitFor();
  expect(existsSync(parent)).toBe(false);
});
