/** For a file of browser tests: a clean editor with the VSIX, open on a workspace. */
import { join } from 'node:path';
import { afterAll, afterEach } from 'vitest';
import { startEditor } from './code-server';
import { fromEnvironment, ROOT, scratchFolder, writeFiles } from './files';
import { webview } from './workbench';

interface Options {
  settings?: Record<string, unknown>;
  viewport?: { width: number; height: number };
}

export async function editorWith(files: Record<string, string | Buffer>, options: Options = {}) {
  const scratch = scratchFolder();
  const workspace = writeFiles(join(scratch.path, 'project'), files);
  const settings = {
    'attnscope.pythonPath': fromEnvironment('ATTNSCOPE_PYTHON'),
    'workbench.colorTheme': 'Default Dark Modern',
    ...options.settings,
  };
  const editor = await startEditor({ vsix: [fromEnvironment('ATTNSCOPE_VSIX')], settings });
  const { page } = editor;
  const shoot = (name: string) =>
    page.screenshot({ path: join(ROOT, '.tools', 'screenshots', `${name}.png`) });
  afterEach(({ task }) => task.result?.state === 'fail' && shoot('failure'));
  afterAll(async () => {
    await editor.close();
    scratch.remove();
  });
  if (options.viewport) await page.setViewportSize(options.viewport);
  await editor.open(workspace);
  return { editor, page, view: webview(page), workspace, shoot };
}
