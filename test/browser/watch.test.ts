/** A long run, a launch.json, a CUDA script and two ranks, in the installed VSIX. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { writeFiles } from '../support/files';
import { editorWith, test } from '../support/installed';
import {
  agreeToRun,
  lens,
  notification,
  openFile,
  runCommand,
  saveAs,
  treeRow,
} from '../support/workbench';

/** Its scores climb for as long as a file tells them to, so the test sets the pace. */
const CLIMBING = `import os, sys, time
import torch
from torch import nn

torch.manual_seed(0)
layers = nn.ModuleList(nn.MultiheadAttention(32, 2, batch_first=True) for _ in range(2))
optimizer = torch.optim.SGD(layers.parameters(), 0)
gain, top = 1.0, float(sys.argv[1])
try:
    while True:
        if os.path.exists(os.environ["SWITCH"]):
            gain = min(gain * 1.02, top)
        x = torch.randn(2, 16, 32)
        x = layers[0](x, x, x, need_weights=False)[0] + x
        x = layers[1](gain * x, gain * x, x, need_weights=False)[0]
        optimizer.zero_grad()
        x.square().mean().backward()
        optimizer.step()
        time.sleep(0.02)
finally:
    torch.save(layers.state_dict(), "last.pt")
    time.sleep(300)
`;
const ON_CUDA = `import torch
from torch import nn

layer = nn.TransformerEncoderLayer(32, 2, 32, 0.0, batch_first=True).cuda()
model = torch.compile(layer, backend="aot_eager")
with torch.autocast("cuda", torch.bfloat16):
    loss = model(torch.randn(2, 16, 32, device="cuda")).sin().mean()
loss.backward()
torch.save(layer.state_dict(), "last.pt")
`;
const DISTRIBUTED = `import torch, torch.distributed as dist, torch.nn.functional as F

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 96))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for step in range(6):
    gain = 1e5 if (dist.get_rank(), step) == (1, 3) else 1
    q, k, v = model(gain * torch.randn(2, 1, 12, 32)).chunk(3, -1)
    F.scaled_dot_product_attention(q, k, v).sin().mean().backward()
    optimizer.step()
`;
const LAUNCH = `{
  // As the Python extension writes it, comments and all.
  "configurations": [{
    "name": "Climb", "type": "debugpy", "request": "launch", "program": "climb.py",
    "args": ["65"], "env": {"SWITCH": "\${workspaceFolder}/go"},
  }, {
    "name": "Two", "type": "debugpy", "request": "launch", "module": "torch.distributed.run",
    "args": ["--standalone", "--nproc-per-node=2", "ranks.py"], "env": {"PET_LOCAL_ADDR": "127.0.0.1"},
  }]
}`;

const { page, view, workspace, shoot } = await editorWith(
  {
    'climb.py': CLIMBING,
    'mixed.py': ON_CUDA,
    'ranks.py': DISTRIBUTED,
    '.vscode/launch.json': LAUNCH,
  },
  // An open window can miss a launch.json that appears together with its folder.
  { isFirstUse: true },
);

const stepShown = async () =>
  Number(/step (\d+)/.exec(await view.locator('.chart figcaption').first().innerText())?.[1]);

test('the lens starts a watch as launch.json says, and the chart moves on', async () => {
  await openFile(page, 'climb.py');
  await lens(page, 'Watch until it fails').click();
  expect(await agreeToRun(page)).toContain('until it ends or fails');
  await view.locator('h1', { hasText: /No fault found in \d+ steps so far/ }).waitFor();
  const first = await stepShown();
  await expect.poll(stepShown).toBeGreaterThan(first);
  await view.locator('h1', { hasText: /compared in \d+ of \d{3} calls/ }).waitFor();
  await runCommand(page, 'Attnscope: Clear Results');
  const second = await stepShown();
  await expect.poll(stepShown).toBeGreaterThan(second);
  await shoot('watch-running');
});

test('it warns while scores climb, Stop lets it save, and Kill gives the report', async () => {
  writeFiles(workspace, { go: '' });
  await notification(page, 'scores are climbing').waitFor();
  await view.locator('.card', { hasText: 'scores are climbing' }).waitFor();
  await shoot('watch-climbing');
  await lens(page, 'Stop').last().click();
  await expect.poll(() => existsSync(join(workspace, 'last.pt'))).toBe(true);
  await lens(page, 'Stopping… Kill').last().waitFor();
  await shoot('watch-stopping');
  await notification(page, 'finish saving').getByText('Kill it').click();
  await lens(page, 'Watch until it fails').waitFor();
  await view.locator('canvas').waitFor();
});

test('its capture can be saved out of the store', async () => {
  await runCommand(page, 'Attnscope: Save Capture As');
  await saveAs(page, 'capture-', join(workspace, 'saved'));
  await expect.poll(() => existsSync(join(workspace, 'saved', 'manifest.json'))).toBe(true);
});

test('a CUDA script is offered the CPU, and a compiled one the comparison', async () => {
  await runCommand(page, 'View: Close All Editor Groups');
  await openFile(page, 'mixed.py');
  await lens(page, 'Check backward pass').last().click();
  await notification(page, 'needs CUDA').getByRole('button', { name: 'Run on the CPU' }).click();
  await page.locator('.quick-input-list .monaco-list-row', { hasText: 'A100' }).click();
  await lens(page, /run on the CPU in place of CUDA; eager stand-ins/).waitFor();
  await notification(page, 'Eager stand-ins').getByRole('button', { name: 'Compare' }).click();
  await lens(page, /run on the CPU in place of CUDA$/).waitFor();
  await view.locator('footer', { hasText: 'agrees with its stand-in' }).waitFor();
  await view.locator('footer').scrollIntoViewIfNeeded();
  await shoot('on-cpu');
  await view.locator('summary', { hasText: 'set aside' }).click();
  await view.locator('.card', { hasText: 'Written: last.pt' }).scrollIntoViewIfNeeded();
  await shoot('set-aside');
});

test('the tree has the runs, and says on which rank a fault began', async () => {
  await openFile(page, 'ranks.py');
  await runCommand(page, 'Attnscope: Check Backward Pass');
  await runCommand(page, 'View: Show Attnscope');
  await treeRow(page, /Rank 1.*logit-range began here/).waitFor();
  await treeRow(page, 'Earlier runs').waitFor();
  await treeRow(page, /Rank 0.*got NaN or Inf from another rank/).click();
  await page
    .getByRole('treeitem', { name: /^scaled_dot\w+, pass/ })
    .locator('.monaco-tl-twistie')
    .click();
  await treeRow(page, /^\s*Step \d/)
    .first()
    .click();
  await expect
    .poll(() =>
      view
        .locator('vscode-dropdown[aria-label="Call"]')
        .evaluate((each) => each.shadowRoot!.textContent),
    )
    .toContain('rank 0');
  await shoot('ranks');
});
