/** A run that did not end well is never clean, whatever status its command gave. */
import { cpSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import {
  attnscope,
  project,
  PYTHON,
  QUICK_PYTHON,
  torchScript,
  WITHOUT_DAWN,
} from '../support/cli';
import { checked, reported } from '../support/engine';
import { ROOT } from '../support/files';

const TRAINING = torchScript(`
import os, sys
q = nn.Parameter(torch.randn(1, 2, 8, 8))
for _ in range(2):
    attend(q, q, q).sin().sum().backward()
`);

const IN_A_THREAD = `import threading; threading.Thread(target=lambda: (attend(q, q, q), 1 / 0)).start()`;
const ENDED_WORKER = `import multiprocessing as mp, time
ready = mp.get_context("fork").Event()
torch.set_num_threads(1)
worker = mp.get_context("fork").Process(target=lambda: (attend(q, q, q), ready.set(), time.sleep(99)))
worker.start(); ready.wait(); worker.terminate(); worker.join()`;

test.concurrent.for([
  ['raise ValueError("bad batch")', 2, /ValueError: bad batch/],
  ['os.kill(os.getpid(), 9)', 2, /stops at step 2, with no exit/],
  ['sys.exit(3)', 2, /status 3 at step 2/],
  ['exit(4)', 2, /status 4 at step 2/],
  ['os._exit(0)', 0, /^$/],
  [IN_A_THREAD, 2, /ZeroDivisionError/],
  [ENDED_WORKER, 0, /^$/],
] as const)('%s behind a pipe', async ([ending, status, words], { expect }) => {
  const command = ['bash', '-c', '"$0" train.py | tee log', PYTHON];
  const cwd = project({ 'train.py': TRAINING + ending });
  const outcome = await attnscope(['check', '--json', '--', ...command], cwd, WITHOUT_DAWN);
  expect([outcome.status, outcome.report.problem?.message ?? '']).toEqual([
    status,
    expect.stringMatching(words),
  ]);
});

function cutShort(capture: string, keep: (lines: string[]) => string[]): string {
  const copy = join(project(), 'capture');
  cpSync(capture, copy, { recursive: true });
  const log = join(copy, 'processes', readdirSync(join(copy, 'processes'))[0], 'events.jsonl');
  writeFileSync(log, keep(readFileSync(log, 'utf8').split(/(?<=\n)/)).join(''));
  return copy;
}

test.concurrent('a log that is cut short after any line is not clean', async ({ expect }) => {
  const { status, report } = await checked(TRAINING, { steps: 2 });
  expect(status).toBe(0);
  for (const end of [0, 2, -3, -1]) {
    const cut = await reported(cutShort(report.capture!, (lines) => lines.slice(0, end)));
    expect([cut.status, cut.report.problem?.code]).toEqual([2, 'bad-capture']);
  }
});

test.concurrent('in format 1 too, which did not count its lines', async ({ expect }) => {
  const afterFirstStep = (lines: string[]) =>
    lines.slice(0, lines.findIndex((line) => line.includes('"event": "step"')) + 1);
  const whole = join(ROOT, 'test/capture/fixtures/format-1');
  const { report } = await reported(cutShort(whole, afterFirstStep));
  expect(report.problem?.message).toContain('cut short');
});

test.concurrent('a kill before Python has started is called a kill', async ({ expect }) => {
  const { report } = await attnscope(
    ['check', '--json', '--', 'sh', '-c', 'kill -9 $$'],
    project(),
  );
  expect(report.problem).toMatchObject({
    code: 'script-failed',
    message: expect.stringContaining('SIGKILL'),
  });
});

test.concurrent('a run in which nothing was compared is not clean', async ({ expect }) => {
  const { status, report } = await checked(
    torchScript(`
q = nn.Parameter(torch.randn(1, 2, 8, 8))
scores = (q @ q.mT).softmax(-1).square()
(scores @ q).sum().backward()`),
  );
  expect([status, report.problem?.code]).toEqual([2, 'not-compared']);
});

test.concurrent('silencing a cause blames no later layer', async ({ expect }) => {
  const source = readFileSync(join(ROOT, 'test/cases/tagger-local-window/bug.py'), 'utf8');
  const { status, report } = await checked(
    source.replace('words == 0)', '$&  # attnscope: ignore[masked-row]'),
  );
  expect([status, report.findings, report.coverage.nonfiniteElsewhere]).toEqual([2, [], false]);
  expect(report.problem?.message).toContain('masked-row finding that a comment silences');
});

test.concurrent.for(['step()', 'try: step()\n        except: pass'])(
  'a watch that stops for a NaN lets the script evaluate and save, around %s',
  async (body, { expect }) => {
    const script = torchScript(`
layer = nn.Linear(8, 8)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
def forward(x):
    q = layer(x)
    return attend(q, q, q).sin().sum()
def step():
    optimizer.zero_grad()
    forward((torch.rand(1, 2, 8, 8) + 5 - count).log()).backward()
    optimizer.step()
try:
    for count in range(100):
        ${body}
finally:
    open("saved", "w").write(f"{count} {forward(torch.ones(1, 2, 8, 8)).isfinite().item()}")
`);
    const cwd = project({ 'train.py': script });
    const args = ['watch', '--json', '--python', QUICK_PYTHON, 'train.py'];
    const { report } = await attnscope(args, cwd);
    expect(report.findings).toMatchObject([{ code: 'nonfinite-input', evidence: { step: 6 } }]);
    expect(existsSync(join(cwd, 'saved')) && readFileSync(join(cwd, 'saved'), 'utf8')).toMatch(
      /^[67] True$/,
    );
  },
);

test.concurrent('a scaler that is stuck on gradients outside attention', async ({ expect }) => {
  const { status, report } = await checked(
    torchScript(`
q = nn.Parameter(torch.randn(1, 2, 8, 8))
optimizer, scaler = torch.optim.SGD([q], lr=0.01), torch.amp.GradScaler("cpu", 1024.0)
for step in range(9):
    penalty = (q.square() * (step < 2)).sqrt().sum()
    optimizer.zero_grad(); scaler.scale(attend(q, q, q).mean() + penalty).backward()
    scaler.step(optimizer); scaler.update()`),
  );
  expect([status, report.findings]).toMatchObject([
    1,
    [{ line: 5, message: expect.stringMatching(/Sqrt.*from step 2 on was skipped/) }],
  ]);
});

test.concurrent('a watch whose last save fails is not clean', async ({ expect }) => {
  const script = torchScript(`
q = nn.Parameter(torch.randn(1, 2, 8, 8))
try:
    while True: attend(q, q, q).sin().sum().backward()
finally:
    open("missing/model.pt", "w")`);
  const args = ['watch', '--json', '--steps', '2', '--python', QUICK_PYTHON, 'train.py'];
  const { status, report } = await attnscope(args, project({ 'train.py': script }));
  expect([status, report.problem?.message]).toEqual([
    2,
    expect.stringMatching(/FileNotFoundError.*what it saves on exit may be missing/),
  ]);
});
