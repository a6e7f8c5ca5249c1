/**
 * Runs suite.ts in desktop VS Code where that can be had, and in code-server otherwise. With
 * `--desktop` nothing else will do. `--extension FOLDER` tests a staged extension, which must lie
 * inside the checkout for the suite to find Mocha.
 */
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { downloadAndUnzipVSCode, runTests } from '@vscode/test-electron';
import { build } from 'esbuild';
import which from 'which';
import { ensureBrowser } from '../../scripts/tools/browser';
import { ensureCodeServer } from '../../scripts/tools/code-server';
import { TOOLS } from '../../scripts/tools/run';
import { QUIET_SETTINGS, startEditor } from '../support/code-server';
import { caseFile, ROOT, scratchFolder, writeFiles } from '../support/files';
import { ENDLESS_SCRIPT } from '../support/processes';

const { values: asked } = parseArgs({
  options: { desktop: { type: 'boolean' }, extension: { type: 'string', default: ROOT } },
});
// Only a file inside the extension's folder shares its `vscode` object.
const SUITE = join(asked.extension, '.tools', 'editor-suite.cjs');

const MODEL = `import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa


def attend(x):
    return sdpa(x, x, x, torch.full((4, 4), -1e9))
`;

/** The editor's executable, or why it cannot be had. */
async function desktop(): Promise<{ executable: string } | { reason: string }> {
  if (process.platform === 'linux' && !process.env.DISPLAY)
    return { reason: 'there is no display (try xvfb-run)' };
  if (process.env.ATTNSCOPE_VSCODE) return { executable: which.sync(process.env.ATTNSCOPE_VSCODE) };
  try {
    return { executable: await downloadAndUnzipVSCode({ cachePath: join(TOOLS, 'vscode') }) };
  } catch {
    return { reason: 'it could not be downloaded' };
  }
}

async function inDesktop(executable: string, workspace: string): Promise<number> {
  const profile = scratchFolder('attnscope-');
  writeFiles(profile.path, { 'User/settings.json': JSON.stringify(QUIET_SETTINGS) });
  const launchArgs = [workspace, '--disable-extensions', `--user-data-dir=${profile.path}`];
  return runTests({
    vscodeExecutablePath: executable,
    extensionDevelopmentPath: asked.extension,
    extensionTestsPath: SUITE,
    launchArgs,
  }).finally(profile.remove);
}

async function inCodeServer(workspace: string): Promise<number> {
  process.env.ATTNSCOPE_BROWSER = ensureBrowser();
  process.env.ATTNSCOPE_CODE_SERVER ??= ensureCodeServer();
  const editor = await startEditor();
  try {
    let finish!: (status: number) => void;
    const finished = new Promise<number>((resolve) => (finish = resolve));
    await editor.page.exposeFunction('codeAutomationLog', (_: string, args: unknown[]) =>
      console.log(...args),
    );
    await editor.page.exposeFunction('codeAutomationExit', finish);
    const remote = (path: string) => `vscode-remote://${editor.authority}${path}`;
    await editor.open(workspace, [
      ['extensionDevelopmentPath', remote(asked.extension)],
      ['extensionTestsPath', remote(SUITE)],
    ]);
    setTimeout(() => finish(1), 10 * 60_000).unref();
    return await finished;
  } finally {
    await editor.close();
  }
}

const found = await desktop();
if (asked.desktop && 'reason' in found)
  throw new Error(`Desktop VS Code cannot be had: ${found.reason}.`);

await build({
  entryPoints: [join(import.meta.dirname, 'suite.ts')],
  outfile: SUITE,
  bundle: true,
  platform: 'node',
  external: ['vscode', 'mocha'],
});
const workspace = scratchFolder();
writeFiles(workspace.path, {
  'bug.py': caseFile('logit-growth/bug.py'),
  'fixed.py': caseFile('logit-growth/fixed.py'),
  'layers/model.py': MODEL,
  'train.py':
    'import torch\nfrom layers.model import attend\n\nattend(torch.randn(1, 1, 4, 8, requires_grad=True)).cos().sum().backward()\n',
  'layers/sizes.py': 'LENGTH = 8\n',
  'sized.py': `import os, torch
from layers import sizes

q = torch.randn(1, 2, sizes.LENGTH, 8, requires_grad=True)
out = torch.nn.functional.scaled_dot_product_attention(q, q, q)
out.cos().sum().backward()
torch.save(q, "sized.pt")
if os.environ["ATTNSCOPE_WRITE"]:
    open(sizes.__file__, "a").write("LENGTH = 9")
`,
  'tools/plot.py': 'if __name__ == "__main__":\n    print("plot")\n',
  'broken.py': 'loss.backward()\nfor x in:\n',
  'endless.py': ENDLESS_SCRIPT,
});
console.log(
  'executable' in found
    ? 'The editor suite runs in desktop VS Code.'
    : `The editor suite runs in code-server, not desktop VS Code: ${found.reason}.`,
);
try {
  process.exitCode = await ('executable' in found
    ? inDesktop(found.executable, workspace.path)
    : inCodeServer(workspace.path));
} finally {
  workspace.remove();
}
