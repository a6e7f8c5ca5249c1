/** The built VSIX in hosts that differ from the usual one. */
import { chmodSync, cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { type EditorOptions, startEditor } from '../support/code-server';
import { caseFile, fromEnvironment, ROOT, scratchFolder, writeFiles } from '../support/files';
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
import shutil; open("seen.txt", "w").write(" ".join([*sorted(n for n in os.environ if n.startswith("FROM_")), str(shutil.which("ninja"))]))
${caseFile('chat-left-padding/bug.py')}`;

async function openWindow(name: string, { vsix = [], ...options }: EditorOptions) {
  const workspace = writeFiles(join(scratch.path, name), {
    'train.py': SCRIPT,
    '.env': 'FROM_FILE=1',
    '.vscode/settings.json': '{"attnscope.write": true}',
  });
  const editor = await startEditor({
    ...options,
    vsix: [fromEnvironment('ATTNSCOPE_VSIX'), ...vsix],
  });
  onTestFinished(() => editor.close());
  await editor.open(workspace);
  return { page: editor.page, parent: join(workspace, 'parent.txt') };
}

test("posing as Electron, it takes the shipped Node, and activates the Python extension's choice", async () => {
  const venv = join(scratch.path, 'venv');
  writeFiles(venv, {
    'pyvenv.cfg': '',
    'bin/activate': 'export FROM_ACTIVATE=1',
    'bin/python': `#!/bin/sh\nexec "${PYTHON}" "$@"`,
    'bin/ninja': '',
  });
  for (const name of ['python', 'ninja']) chmodSync(join(venv, 'bin', name), 0o755);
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
       getActiveEnvironmentPath: () => ({ id: 'chosen', path: ${JSON.stringify(join(venv, 'bin', 'python'))} }),
       resolveEnvironment: async ({ path }) => ({ executable: { uri: vscode.Uri.file(path) } }),
     } };`,
  );
  const { page, parent } = await openWindow('desktop', {
    vsix: [electron, pythonExtension],
    findsDriver: true,
    settings: {
      'attnscope.pythonPath': '',
      'terminal.integrated.env.linux': { FROM_TERMINAL: '1' },
    },
  });
  await openFile(page, 'train.py');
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
  expect(readFileSync(join(parent, '..', 'seen.txt'), 'utf8')).toBe(
    `FROM_ACTIVATE FROM_FILE FROM_TERMINAL ${join(venv, 'bin', 'ninja')}`,
  );
  await webview(page).locator('.caption', { hasText: 'is wrong' }).waitFor();
});

test('a capture in the workspace starts the extension, and untrusted it runs nothing', async () => {
  const settings = {
    'attnscope.pythonPath': PYTHON,
    'security.workspace.trust.startupPrompt': 'never',
  };
  const capture = join(scratch.path, 'untrusted', 'capture');
  cpSync(join(ROOT, 'examples/recorded/padded_prompts'), capture, { recursive: true });
  const { page, parent } = await openWindow('untrusted', { trusted: false, settings });
  await page.locator('.explorer-folders-view [aria-label*="An Attnscope capture"]').waitFor();
  await openFile(page, 'train.py');
  await lens(page, 'Check backward pass').first().click();
  await notification(page, 'runs nothing in a workspace that is not trusted').waitFor();
  await runCommand(page, 'Notifications: Clear All Notifications');
  await runCommand(page, 'Attnscope: Check Set-up');
  await notification(page, 'runs nothing in a workspace that is not trusted').waitFor();
  expect(existsSync(parent)).toBe(false);
});
