/** However a watch is stopped, its script finishes its last save. */
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { type ExpectStatic, test } from 'vitest';
import { attnscope, project, PYTHON } from '../support/cli';
import { isRunning } from '../support/processes';

/** Its save lasts until the test lets it end. */
const SAVING = `import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    open("pids", "w").write(f"{os.getpid()} {os.getppid()}")
    time.sleep(300)
finally:
    print("Saving")
    open("saving", "w").write(sys.exc_info()[0].__name__)
    while not os.path.exists("finish"):
        time.sleep(0.05)
    open("saved", "w").close()
`;
/** Longer than a killed script is given. */
const SLOW_SAVE_MS = 2500;

async function watching(
  expect: ExpectStatic,
  command = [PYTHON, 'train.py'],
  env = {},
  mode = ['watch'],
) {
  const cwd = project({ 'train.py': SAVING });
  const running = attnscope([...mode, '--json', '--', ...command], cwd, env);
  const read = async (name: string) => {
    const text = () => (existsSync(join(cwd, name)) ? readFileSync(join(cwd, name), 'utf8') : '');
    await expect.poll(text, { timeout: 90_000 }).not.toBe('');
    return text();
  };
  const [script, parent] = (await read('pids')).split(' ').map(Number);
  const expectSlowSave = async (cause: string) => {
    expect(await read('saving')).toBe(cause);
    await setTimeout(SLOW_SAVE_MS);
    const wasWaiting = running.child.exitCode === null;
    writeFileSync(join(cwd, 'finish'), '');
    await expect.poll(() => isRunning(script), { timeout: 30_000 }).toBe(false);
    expect([wasWaiting, existsSync(join(cwd, 'saved'))]).toEqual([true, true]);
  };
  return { running, script, parent, read, expectSlowSave };
}

test.concurrent.for([
  ['in a pipeline', ['sh', '-c', '"$0" train.py | cat', PYTHON], {}],
  ['in the background of a shell', ['sh', '-c', '"$0" train.py & wait', PYTHON], {}],
  [
    'under torchrun',
    [PYTHON, '-m', 'torch.distributed.run', '--standalone', 'train.py'],
    { TORCH_ELASTIC_SHUTDOWN_TIMEOUT: '1', PET_LOCAL_ADDR: '127.0.0.1' },
  ],
] as const)('Ctrl+C waits for a script %s', async ([, command, env], { expect }) => {
  const { running, expectSlowSave } = await watching(expect, [...command], env);
  running.child.kill('SIGINT');
  await expectSlowSave('KeyboardInterrupt');
  const { report, stderr } = await running;
  expect([report.coverage.stoppedAt, stderr]).toEqual(['halted', expect.stringMatching(/to kill/)]);
});

test.concurrent('a second Ctrl+C kills it, and there is still a report', async ({ expect }) => {
  const { running, script, read } = await watching(expect);
  running.child.kill('SIGINT');
  await read('saving');
  await setTimeout(500);
  running.child.kill('SIGINT');
  expect([(await running).report.coverage.stoppedAt, isRunning(script)]).toEqual(['halted', false]);
});

test.concurrent('SIGTERM arrives as SIGTERM, and SIGHUP then does nothing', async ({ expect }) => {
  const { running, parent: engine, expectSlowSave } = await watching(expect);
  process.kill(engine, 'SIGTERM');
  running.child.kill('SIGTERM');
  await setTimeout(500);
  running.child.kill('SIGHUP');
  await expectSlowSave('SystemExit');
  expect((await running).report.coverage.stoppedAt).toBe('halted');
});

test.concurrent('it saves when the command dies, with nobody to print to', async ({ expect }) => {
  const { running, parent: engine, expectSlowSave } = await watching(expect);
  running.child.stderr!.destroy();
  running.child.kill('SIGKILL');
  await expectSlowSave('KeyboardInterrupt');
  await expect.poll(() => isRunning(engine), { timeout: 30_000 }).toBe(false);
});

test.concurrent('it saves when the engine dies', async ({ expect }) => {
  const { running, parent: engine, expectSlowSave } = await watching(expect);
  process.kill(engine, 'SIGKILL');
  await expectSlowSave('KeyboardInterrupt');
  expect((await running).report.problem?.code).toBe('engine-stopped');
});

test.concurrent('a check with --write is stopped as a watch is', async ({ expect }) => {
  const { running, expectSlowSave } = await watching(expect, undefined, {}, ['check', '--write']);
  running.child.kill('SIGINT');
  await expectSlowSave('KeyboardInterrupt');
  expect((await running).report.coverage.stoppedAt).toBe('halted');
});
