import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { planLaunch } from '../../extension/editor/run/launch-plan';
import { scratchFolder, writeFiles } from '../support/files';

const scratch = scratchFolder();
afterAll(scratch.remove);
const workspace = writeFiles(scratch.path, {
  'own.env': '\uFEFFA="from file"\r\n# B=1\r\nexport C=3\r\n',
  '.env/pyvenv.cfg': '',
  'powershell.env': Buffer.from('\uFEFFA=été\r\n', 'utf16le'),
});
const [script, python] = [join(workspace, 'src', 'train.py'), join(workspace, 'venv', 'python')];

const plan = (settings: object, ...entries: object[]) =>
  planLaunch({
    script,
    python,
    workspace,
    settings,
    configurations: entries.map((entry) => ({ type: 'debugpy', name: 'Train', ...entry })),
  });

test('with nothing set, the script runs alone in the workspace folder', () => {
  const other = { program: 'other.py', args: ['src/train.py'] };
  expect(plan({}, other, { program: '${file}', args: ['x'] }, { type: 'node' })).toEqual({
    target: { python, script, args: [] },
    cwd: workspace,
    env: {},
  });
});

test('an entry of launch.json gives arguments, folder and environment', () => {
  const entry = {
    program: '${workspaceFolder}/src/train.py',
    args: '--name "a b; $(c)" out=${fileBasenameNoExtension} lr=${optim.lr}',
    cwd: '${workspaceFolder}/src',
    envFile: '${workspaceFolder}/own.env',
    env: { C: 4, D: null },
  };
  expect(plan({}, entry)).toEqual({
    target: { python, script, args: ['--name', 'a b; $(c)', 'out=train', 'lr=${optim.lr}'] },
    cwd: join(workspace, 'src'),
    env: { A: 'from file', C: '4', D: null },
    configuration: 'Train',
  });
  expect(plan({ args: ['own'], cwd: '.', env: { A: 'own' } }, entry)).toMatchObject({
    target: { args: ['own'] },
    cwd: workspace,
    env: { A: 'own', C: '4' },
  });
});

test('an env file in UTF-16 is read', () => {
  expect(plan({}, { program: script, envFile: 'powershell.env' }).env).toEqual({ A: 'été' });
});

test.each([
  [{ module: 'src.train' }, [python, '-m', 'src.train']],
  [
    { module: 'torch.distributed.run', args: ['--nproc-per-node', 2, 'src/train.py'] },
    [python, '-m', 'torch.distributed.run', '--nproc-per-node', '2', 'src/train.py'],
  ],
  [
    { module: 'pytest', args: ['src/train.py::test'] },
    [python, '-m', 'pytest', 'src/train.py::test'],
  ],
  [{ program: 'src/train.py', pythonArgs: ['-O'] }, [python, '-O', script]],
])('%j is followed', (entry, command) => {
  expect(plan({}, entry).target).toEqual({ command });
});

test('a launcher goes before the script', () => {
  const { target } = plan({ launcher: 'torchrun --nproc-per-node=2', args: ['a'] });
  expect(target).toEqual({ command: ['torchrun', '--nproc-per-node=2', script, 'a'] });
});

test('attnscope.pythonPath wins over the interpreter in launch.json', () => {
  const entry = { program: script, python: '/other/python' };
  expect(plan({}, entry).target).toMatchObject({ python: '/other/python' });
  expect(plan({ pythonPath: python }, entry).target).toMatchObject({ python });
});

test("the workspace's .env comes after activation, and before the settings", () => {
  const workspace = writeFiles(join(scratch.path, 'with env'), {
    '.env': 'A=file\nB=file\nPYTHONPATH=${A}/src:${PYTHONPATH}${UNSET}\nKEY=pa$$word',
  });
  const context = {
    script,
    python,
    workspace,
    configurations: [],
    settings: { env: { B: 'set' } },
  };
  expect(planLaunch(context, { A: 'activated', C: 'activated', PYTHONPATH: 'lib' }).env).toEqual({
    A: 'file',
    B: 'set',
    C: 'activated',
    PYTHONPATH: 'file/src:lib',
    KEY: 'pa$$word',
  });
});

test.each([
  ['KEY=a#b # note', { KEY: 'a#b' }],
  ['## note\nexport KEY="a #b"#note\r\n', { KEY: 'a #b' }],
  ['KEY=${UNSET:-runs}/${PYTHONPATH:-none}', { KEY: 'runs/lib' }],
  ['PYTHONPATH=src', { PYTHONPATH: 'src:lib' }],
  ['PATH=$PATH:/cuda', { PATH: expect.stringMatching(/:\/cuda:\/tools$/) as string }],
])('the .env line %j gives %j', (line, env) => {
  const workspace = writeFiles(join(scratch.path, 'one line'), { '.env': line });
  const context = { script, python, workspace, configurations: [], settings: {} };
  expect(planLaunch(context, { PYTHONPATH: 'lib', PATH: '/tools' }).env).toMatchObject(env);
});

test.each([
  [{ launchConfiguration: 'Gone' }, {}, 'no such Python entry'],
  [{ launchConfiguration: 'Train' }, { args: '${command:pickArgs}' }, 'cannot fill in'],
  [{ launchConfiguration: 'Train' }, { envFile: 'missing' }, 'envFile'],
  [{ launchConfiguration: 'Train' }, { env: ['A'] }, '"Train".env cannot be used'],
  [{ args: 3 }, {}, 'attnscope.args cannot be used'],
])('%j with %j is refused', (settings, entry, message) => {
  expect(() => plan(settings, entry)).toThrow(message);
});

describe('on Windows', () => {
  const script = 'c:\\My Work\\src\\train.py';
  const plan = (settings: object, entry: object) =>
    planLaunch({
      script,
      python: 'C:\\conda\\python.exe',
      workspace: 'c:\\My Work',
      platform: 'win32',
      settings,
      configurations: [{ type: 'debugpy', name: 'Train', ...entry }],
    });

  test.each([
    'C:\\My Work\\src\\train.py',
    'C:/my work/SRC/Train.py',
    '${workspaceFolder}/src/train.py',
  ])('%s names the script', (program) => expect(plan({}, { program }).configuration).toBe('Train'));

  test("backslashes stay in arguments, and the entry's own section counts", () => {
    const windows = { args: '--data \\\\nas\\new "D:\\My Runs\\" ${relativeFile}' };
    const entry = { program: script, args: ['/data'], windows, linux: { cwd: '/srv' } };
    expect(plan({}, entry)).toMatchObject({
      target: { args: ['--data', '\\\\nas\\new', 'D:\\My Runs\\', 'src\\train.py'] },
      cwd: 'c:\\My Work',
    });
  });

  test("Path is PATH, and a launcher is looked for in conda's Scripts", () => {
    const entry = { program: script, env: { Path: 'D:\\cuda', seed: 1 } };
    expect(plan({ launcher: 'torchrun', env: { Seed: null } }, entry).env).toEqual({
      PATH: expect.stringMatching(/^C:\\conda;.*\\Library\\bin;C:\\conda\\Scripts;D:\\cuda$/),
      SEED: null,
    });
  });
});
