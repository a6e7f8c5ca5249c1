/** Activation, lenses and panning, in the real editor. `npm run bench` starts it, with a VSIX. */
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import pidtree from 'pidtree';
import { startEditor } from '../support/code-server';
import { fromEnvironment, ROOT, scratchFolder, writeFiles } from '../support/files';
import { withSafetensors } from '../support/tensor-files';
import { runCommand, webview } from '../support/workbench';
import type { HostTimes } from './in-host';
import { sliderTimes } from './map';

const [WINDOWS, LINES, MOVES] = [5, 5000, 40];
const LONG_CALL = `
import torch
from safetensors.torch import save_file
torch.manual_seed(0)
save_file({name: torch.randn(1, 1, 4096, 32) for name in ("q", "k", "v", "grad_out")}, "long.safetensors")`;

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];
const ms = (values: number[]) =>
  `${median(values).toFixed(1)} ms (${Math.min(...values).toFixed(0)} to ${Math.max(...values).toFixed(0)})`;
const beside = (own: number[], other: number[], name: string) =>
  `${ms(own)}; ${name} ${ms(other)}; ratio ${(median(own) / median(other)).toFixed(2)}`;

/** Real code with much attention: PyTorch's own modules, end to end. */
function longFile(): string {
  const code = 'import torch.nn.modules as m; print(m.__path__[0])';
  const folder = execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), ['-c', code]).toString().trim();
  const sources = ['transformer.py', 'activation.py', 'module.py'].map((name) =>
    readFileSync(join(folder, name), 'utf8'),
  );
  const own = readFileSync(join(ROOT, 'examples', 'padded_prompts.py'), 'utf8');
  return [own, ...sources].join('\n').split('\n').slice(0, LINES).join('\n');
}

async function inNewWindow(workspace: string, suite: string): Promise<HostTimes> {
  const editor = await startEditor();
  try {
    const logged = new Promise<string>((resolve, reject) => {
      void editor.page.exposeFunction('codeAutomationLog', (_: string, [text]: string[]) => {
        if (String(text).startsWith('{"activation"')) resolve(text);
      });
      void editor.page.exposeFunction('codeAutomationExit', () => {
        setTimeout(reject, 1000, new Error('The extension host gave no times.'));
      });
    });
    const remote = (path: string) => `vscode-remote://${editor.authority}${path}`;
    await editor.open(workspace, [
      ['extensionDevelopmentPath', remote(ROOT)],
      ['extensionTestsPath', remote(suite)],
    ]);
    return JSON.parse(await logged) as HostTimes;
  } finally {
    await editor.close();
  }
}

async function benchHost(workspace: string): Promise<void> {
  const outfile = join(ROOT, '.tools', 'bench-in-host.cjs');
  const entryPoints = [join(import.meta.dirname, 'in-host.ts')];
  await build({ entryPoints, outfile, bundle: true, platform: 'node', external: ['vscode'] });
  const runs: HostTimes[] = [];
  while (runs.length < WINDOWS) runs.push(await inNewWindow(workspace, outfile));
  const all = (name: keyof HostTimes) => runs.flatMap((run) => run[name]);
  const peer = "the editor's Markdown extension";
  console.log(`Activation: ${beside(all('activation'), all('peerActivation'), peer)}`);
  console.log(`${runs[0].count} lenses in ${LINES} lines, at first: ${ms(all('firstLenses'))}`);
  console.log(`After an edit: ${beside(all('lenses'), all('shortLenses'), 'a file of one line')}`);
}

async function benchPanning(workspace: string): Promise<void> {
  withSafetensors(['-c', LONG_CALL], workspace);
  const editor = await startEditor({ vsix: [fromEnvironment('ATTNSCOPE_VSIX')] });
  const { page } = editor;
  const view = webview(page);
  const canvas = view.locator('.matrix .plot canvas');
  const settled = () => view.locator('.matrix[aria-busy="false"]').waitFor();
  /** From each move to the next frame. A frame that shows nothing new has waited. */
  const pan = async (towards: number): Promise<number[]> => {
    const { x, y, width, height } = (await canvas.boundingBox())!;
    const [startX, startY] = [x + width / 2 - 100 * towards, y + height / 2 - 100 * towards];
    await page.mouse.move(startX, startY);
    await page.mouse.down();
    const times: number[] = [];
    for (let move = 1; move <= MOVES; move++) {
      const armed = await canvas.evaluateHandle((element: HTMLCanvasElement) => {
        const before = element.toDataURL();
        const drawn = new Promise<number>((resolve, reject) => {
          element.onpointermove = ({ timeStamp }) =>
            requestAnimationFrame(() => {
              const time = performance.now() - timeStamp;
              if (element.toDataURL() === before) reject(new Error('A move was not drawn.'));
              resolve(time);
            });
        });
        return { drawn };
      });
      await page.mouse.move(startX + 5 * move * towards, startY + 5 * move * towards);
      times.push(await armed.evaluate(({ drawn }) => drawn));
    }
    await page.mouse.up();
    return times;
  };
  try {
    await editor.open(workspace);
    await runCommand(page, 'Attnscope: Replay Tensors');
    for (const hasText of ['long.safetensors', 'Not causal'])
      await page.locator('.quick-input-list .monaco-list-row', { hasText }).first().click();
    await page.locator('.quick-input-title', { hasText: '2 of 2' }).waitFor();
    await page.keyboard.press('Enter');
    await view.locator('vscode-radio', { hasText: 'Attention matrix' }).click();
    await settled();
    await canvas.dblclick();
    await settled();
    const running = await pan(1);
    await settled();
    // The listing's own process has ended by now.
    const [engine] = (await pidtree(process.pid)).filter((pid) => {
      const file = `/proc/${pid}/cmdline`;
      return existsSync(file) && readFileSync(file, 'utf8').includes('engine.js');
    });
    process.kill(engine, 'SIGSTOP');
    const frozen = await pan(-1).finally(() => process.kill(engine, 'SIGCONT'));
    console.log(`A pan's next frame, engine running: ${beside(running, frozen, 'frozen')}`);
  } finally {
    await editor.close();
  }
}

const workspace = scratchFolder();
try {
  writeFiles(workspace.path, { 'long.py': longFile(), 'short.py': 'loss.backward()\n' });
  await benchHost(workspace.path);
  await benchPanning(workspace.path);
  const times = await sliderTimes(workspace.path);
  console.log(`A step of the map at 128 × 128: ${beside(times[128], times[12], '12 × 12')}`);
} finally {
  workspace.remove();
}
