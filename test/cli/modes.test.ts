/** `watch` as it runs, `--cpu`, and what runs under torch.compile. */
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { attnscope, check, lineWith, project, PYTHON, torchScript } from '../support/cli';

test.concurrent('a watch warns while the script runs, and opens after kill -9', async () => {
  const script = torchScript(`
import os, time
weight = nn.Parameter(torch.randn(2, 2, 12, 32))
optimizer = torch.optim.SGD([weight], 0)
for step in range(120):
    if os.path.exists("enough"):
        os.kill(os.getpid(), 9)
    gain = 26 if step > 60 else 1.17 ** max(0, step - 40)
    attend(gain * weight, gain * weight, weight).sum().backward()  # here
    optimizer.step()
    time.sleep(2 if gain == 26 else 0)
`);
  const cwd = project({ 'train.py': script });
  const running = attnscope(['watch', '--json', '--python', PYTHON, 'train.py'], cwd);
  running.child.stderr?.on('data', (text) => {
    if (/warning: logit-range .* climbing/.test(String(text)))
      writeFileSync(join(cwd, 'enough'), '');
  });
  const { report } = await running;
  expect(existsSync(join(cwd, 'enough'))).toBe(true);
  expect(report.problem?.message).toContain('ended by SIGKILL');
  expect(report.coverage.steps).toBeGreaterThan(55);
});

const ON_CUDA = torchScript(`
layer = nn.Linear(64, 192).cuda()  # moves
optimizer, scaler = torch.optim.SGD(layer.parameters(), 0), torch.amp.GradScaler(init_scale=4)
for _ in range(2):
    with torch.autocast("cuda"):
        q, k, v = layer(torch.randn(2, 1, 12, 64, device="cuda")).chunk(3, -1)
        loss = attend(q, k, v).sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
`);

test.concurrent('a CUDA script is offered --cpu', async () => {
  const { status, report } = await check(ON_CUDA, [], { CUDA_VISIBLE_DEVICES: '' }, PYTHON);
  expect([status, report.problem]).toMatchObject([
    2,
    { code: 'no-cuda', line: lineWith(ON_CUDA, '# moves') },
  ]);
  expect(report.problem?.nextStep).toContain('--cpu');
});

test.concurrent('with --cpu it runs in float16, and the GPU is only predicted', async () => {
  const { status, report } = await check(ON_CUDA, ['--cpu', '--gpu', 'a100'], {}, PYTHON);
  expect([status, report.calls, report.coverage]).toMatchObject([
    0,
    [{ dtype: 'float16', backend: 'cpu-flash' }],
    { steps: 2, sites: [{ compared: 'gradients', predictedFor: ['flash'] }] },
  ]);
  expect(report.coverage.redirected).toEqual(expect.arrayContaining(['autocast', 'grad-scaler']));
  expect(report.coverage.notes.join(' ')).toMatch(/Ran on the CPU.*said of A100 is predicted/);
});

const COMPILED = torchScript(`
model = torch.compile(nn.TransformerEncoderLayer(32, 2, 32, 0.0), backend="aot_eager", fullgraph=True)
assert all(key.startswith("_orig_mod.") for key in model.state_dict())
model(torch.randn(5, 2, 32)).sin().sum().backward()
`);

test.concurrent.each([
  [[], 'stand-ins', 'self_attn'],
  [['--compile', 'keep'], 'compiled', 'compiled attention 1 from the end'],
])('check %j says what ran under torch.compile', async (options, compiled, module) => {
  const { status, report } = await check(COMPILED, options, {}, PYTHON);
  expect([status, report.calls, report.coverage]).toMatchObject([
    0,
    [{ module }],
    { compiled, sites: [{ compared: 'gradients' }] },
  ]);
});
