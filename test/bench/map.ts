/** The map's slider at 128 layers of 128 heads, beside 12 of 12, in the real editor. */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { startEditor } from '../support/code-server';
import { fromEnvironment, ROOT, writeFiles } from '../support/files';
import { runCommand, webview } from '../support/workbench';

const STEPS = 40;
const MODEL = `import sys, torch, torch.nn.functional as F
from torch import nn
size = int(sys.argv[1])
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(size, 1, 1).mul(0.3).exp())
    def forward(self, x):
        q = self.gain * F.layer_norm(x, (4,))
        return x + F.scaled_dot_product_attention(q, q.flip(-1), x.sin(), is_causal=True)
torch.manual_seed(0)
model = nn.Sequential(*(Layer() for _ in range(size)))
for step in range(${STEPS}):
    model[size * 3 // 4].gain.data[size // 3] *= 1.1
    model(torch.randn(1, size, 6, 4)).sin().mean().backward()
`;

/** From each move of the slider to the frame that shows its step. */
export async function sliderTimes(workspace: string): Promise<Record<number, number[]>> {
  writeFiles(workspace, { 'wide.py': MODEL });
  const editor = await startEditor({ vsix: [fromEnvironment('ATTNSCOPE_VSIX')] });
  const { page } = editor;
  const view = webview(page);
  const times: Record<number, number[]> = {};
  try {
    await editor.open(workspace);
    for (const size of [12, 128]) {
      const out = join(workspace, `heads-${size}`);
      const args = [
        '-m',
        'attnscope',
        '--health-every',
        '1',
        '--out',
        out,
        'wide.py',
        String(size),
      ];
      const env = { ...process.env, PYTHONPATH: join(ROOT, 'extension', 'probe') };
      execFileSync(fromEnvironment('ATTNSCOPE_PYTHON'), args, {
        cwd: workspace,
        env,
        stdio: 'ignore',
      });
      await page
        .locator('.explorer-folders-view .monaco-list-row', { hasText: `heads-${size}` })
        .waitFor();
      await runCommand(page, 'Attnscope: Open Capture');
      const input = page.locator('.quick-input-box input');
      await page
        .locator('.quick-input-list .monaco-list-row', { hasText: 'heads-12' })
        .first()
        .waitFor();
      await input.fill(`${out}/`);
      await page.locator('.quick-input-list .monaco-list-row', { hasText: 'processes' }).waitFor();
      await input.press('Enter');
      await view.locator(`.map canvas[aria-label*="${size} layers"]`).waitFor({ timeout: 300_000 });
      times[size] = await view
        .getByRole('slider')
        .evaluate(async (slider: HTMLInputElement, steps) => {
          const taken = [];
          for (let step = 0; step < steps; step++) {
            const began = performance.now();
            slider.value = String(step);
            slider.dispatchEvent(new Event('input', { bubbles: true }));
            do await new Promise(requestAnimationFrame);
            while (slider.getAttribute('aria-valuetext') !== `Step ${step}`);
            taken.push(performance.now() - began);
          }
          return taken;
        }, STEPS);
      await page.screenshot({ path: join(ROOT, '.tools', 'screenshots', `map-${size}.png`) });
    }
  } finally {
    await editor.close();
  }
  return times;
}
