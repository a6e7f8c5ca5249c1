import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { activated } from '../../extension/editor/run/activation';
import { fromEnvironment, scratchFolder, writeFiles } from '../support/files';

const PYTHON = fromEnvironment('ATTNSCOPE_PYTHON');
const scratch = scratchFolder();
afterAll(scratch.remove);

function condaWith(name: string, files: Record<string, string>): [string, string] {
  const prefix = writeFiles(join(scratch.path, name), { 'conda-meta/history': '', ...files });
  mkdirSync(join(prefix, 'bin'));
  symlinkSync(PYTHON, join(prefix, 'bin', 'python'));
  return [prefix, join(prefix, 'bin', 'python')];
}

test("a venv's own activate script runs, with what the user added to it", async () => {
  const prefix = join(scratch.path, 'my venv');
  execFileSync(PYTHON, ['-m', 'venv', '--without-pip', prefix]);
  appendFileSync(join(prefix, 'bin', 'activate'), 'export DATA="$ROOT/data"; unset GONE\n');
  const changes = await activated(join(prefix, 'bin', 'python'), { ROOT: '/srv', GONE: '1' });
  expect(changes).toMatchObject({ VIRTUAL_ENV: prefix, DATA: '/srv/data', GONE: null });
  expect(changes.PATH?.split(':')[0]).toBe(join(prefix, 'bin'));
  expect(Object.keys(changes).filter((name) => /^(ATTNSCOPE|HOME$)/.test(name))).toEqual([]);
});

test("conda's variables and scripts apply in order, once, whatever the folder's name", async () => {
  const [prefix, python] = condaWith('a "b" $(c); d', {
    'conda-meta/state': '{"env_vars": {"A": "state", "OFF": "***unset***"}}',
    'etc/conda/env_vars.d/package.json': '{"A": "package", "B": "package"}',
    'etc/conda/activate.d/2.sh': 'export FLAGS="$FLAGS -two"; printf noise; read answer',
    'etc/conda/activate.d/1.sh': '[[ $A ]] && export FLAGS="$FLAGS -I$CONDA_PREFIX"',
    'etc/conda/activate.d/1.fish': 'exit 1',
  });
  const changes = await activated(python, { FLAGS: '-O2' });
  expect(changes).toMatchObject({ A: 'state', B: 'package', FLAGS: `-O2 -I${prefix} -two` });
  expect(changes).not.toHaveProperty('OFF');
  expect((await activated(python, changes)).FLAGS).toBe(changes.FLAGS);
});

test('a script that ends the shell is named as the cause', async () => {
  const [, python] = condaWith('broken', {
    'etc/conda/activate.d/a.sh': 'echo no nvcc >&2; exit 3',
  });
  await expect(activated(python, {})).rejects.toThrow(/could not be activated[^]*no nvcc/);
});

test.each([
  ['python3', '/a:/b'],
  ['/b/python3', '/a:/b'],
  ['/c/python3', '/c:/a:/b'],
])('%s, which is in no environment, leaves PATH as %s', async (python, PATH) => {
  expect(await activated(python, { PATH: '/a:/b' })).toEqual({ PATH });
});
